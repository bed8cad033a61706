---
- name: Prove that each host's packages can be installed, before any is
  hosts: all
  gather_facts: false
  become: true
  roles:
    - common
  tasks:
    - name: Ask the roles for their packages
      ansible.builtin.include_role:
        name: "{{ bootstrap_role }}"
        tasks_from: packages
        rolespec_validate: false
      loop: "{{ bootstrap_roles }}"
      loop_control:
        loop_var: bootstrap_role

    - name: Check the packages against fresh indexes
      apt_packages:
        state: available
        sets: "{{ query('vars', *(bootstrap_roles | map('regex_replace', '$', '_package_set'))) }}"
        proxy: "{{ _proxy }}"
        lock_timeout: "{{ dpkg_lock_timeout }}"
