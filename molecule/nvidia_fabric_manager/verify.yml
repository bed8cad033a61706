---
- name: Verify that Fabric Manager follows the driver up and down
  hosts: workers
  tasks:
    - name: Move to each branch
      ansible.builtin.include_tasks: tasks/move.yml
      loop: [620.70.06, 595.91.07]
      loop_control:
        loop_var: nvidia_driver_version
