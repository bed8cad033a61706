---
- name: Verify that Fabric Manager follows the driver up and down
  hosts: workers
  tasks:
    # Driver 570.172.08 has no pinning package, and its nvidia-smi labels the state of the fabric.
    - name: Move to each branch
      ansible.builtin.include_tasks: tasks/move.yml
      loop: [620.70.06, 570.172.08, 595.91.07]
      loop_control:
        loop_var: nvidia_driver_version
