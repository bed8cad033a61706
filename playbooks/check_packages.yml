---
- name: Prove that each host's packages can be installed, before any is
  hosts: all
  gather_facts: false
  become: true
  roles:
    - common
  tasks:
    - name: Check the packages against fresh indexes
      ansible.builtin.import_tasks: tasks/packages.yml
      vars:
        bootstrap_package_state: available
