---
- name: Verify that plain Ansible has the planner's rules
  hosts: workers
  roles: [nvidia_common]
  tasks:
    - name: A V100 gets the proprietary modules
      nvidia_resolve:
        part: driver
        rules: "{{ _nvidia_rules }}"
        settings: "{{ _nvidia_driver_settings }}"
      register: driver
      failed_when: "'nvidia-kernel-dkms' not in driver.resolved.package_set.packages"

    - name: A V100 on 595 is refused
      ansible.builtin.include_tasks: ../harness/tasks/refusal.yml
      vars:
        refused_role: nvidia_driver
        refusal: whose last branch is 580
        nvidia_driver_version: 595.91.07

    - name: Nothing was written for it
      ansible.builtin.command: find /etc -name *nvidia*
      register: written
      changed_when: false
      failed_when: written.stdout != ''
