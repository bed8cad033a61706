---
- name: Run the role
  ansible.builtin.include_role:
    name: nvidia_driver

- name: Both GPUs answer on that driver, and are persistent
  ansible.builtin.command: nvidia-smi --query-gpu=driver_version,persistence_mode --format=csv,noheader
  register: gpus
  changed_when: false
  failed_when: gpus.stdout_lines != [nvidia_driver_version ~ ', Enabled'] * 2
