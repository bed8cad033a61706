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
  failed_when: gpus.stdout_lines != [nvidia_driver_version ~ ', ' ~ ready] * 8
  vars:
    ready: "{{ 'state  Completed, status Success' if nvidia_driver_version is match('570') else 'Completed, Success' }}"

- name: NSCQ matches the driver, and one pin keeps apt from moving any of it
  ansible.builtin.shell: |
    set -ex
    test -e /usr/lib/x86_64-linux-gnu/libnvidia-nscq.so.{{ nvidia_driver_version }}
    test "$(grep -rh '^Pin: version' /etc/apt/preferences.d)" = 'Pin: version {{ nvidia_driver_version }}-*'
    apt-get --simulate dist-upgrade >/run/upgrades
    ! grep '^Inst .*nvidia' /run/upgrades
  changed_when: false
