---
- name: Remove the lab
  hosts: localhost
  gather_facts: false
  become: false
  strategy: linear
  tasks:
    - name: Take the hosts down
      ansible.builtin.command:
        argv: [bootstrap, lab, down, --dir, "{{ lookup('env', 'LAB_DIR') }}"]
      changed_when: true
      when: lookup('env', 'KEEP_LAB') is falsy
