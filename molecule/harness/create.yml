---
- name: Start a fresh lab
  hosts: localhost
  gather_facts: false
  become: false
  # Mitogen pins its processes to one CPU, which the lab would inherit.
  strategy: linear
  tasks:
    - name: Take down what an earlier run left, and bring the hosts up
      ansible.builtin.command:
        argv: "{{ ['bootstrap', 'lab'] + item + ['--dir', lookup('env', 'LAB_DIR')] }}"
      loop:
        - [down]
        - "{{ ['up'] + lookup('env', 'LAB_OPTIONS').split() }}"
      changed_when: true
