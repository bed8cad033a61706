---
- name: Check or download each host's packages, before any is installed
  hosts: all
  gather_facts: false
  become: true
  environment:
    BOOTSTRAP_TIMEOUT_FACTOR: "{{ timeout_factor | default(1) }}"
  roles:
    - common
  tasks:
    - name: Make sure of the packages
      ansible.builtin.import_tasks: tasks/packages.yml

    - name: Say that this host is done
      ansible.builtin.set_fact:
        bootstrap_done: true
