---
- name: Change the driver
  ansible.builtin.include_role:
    name: nvidia_driver

- name: Match Fabric Manager
  ansible.builtin.include_role:
    name: nvidia_fabric_manager

- name: All eight GPUs have joined the fabric on that driver
  ansible.builtin.command: nvidia-smi --query-gpu=driver_version,fabric.state,fabric.status --format=csv,noheader
  register: gpus
  changed_when: false
  failed_when: gpus.stdout_lines != [nvidia_driver_version ~ ', Completed, Success'] * 8
