---
- name: Start a fresh lab
  hosts: localhost
  gather_facts: false
  become: false
  # Mitogen would take a second to start, for one command.
  strategy: linear
  tasks:
    - name: Take down what an earlier run left, and bring the hosts up
      ansible.builtin.command:
        argv: "{{ ['bootstrap', 'lab'] + item + ['--dir', lookup('env', 'LAB_DIR')] }}"
      loop:
        - [down]
        - "{{ ['up'] + lookup('env', 'LAB_OPTIONS').split() }}"
      changed_when: true
