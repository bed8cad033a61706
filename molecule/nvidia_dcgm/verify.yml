---
- name: Verify DCGM
  hosts: workers
  tasks:
    - name: The build for CUDA 13 is held, starts at boot, and its diagnosis reaches the GPU
      ansible.builtin.shell: |
        set -ex
        { apt-mark showhold; dcgmi diag -r 1 -j; } >/run/dcgm
        grep -x datacenter-gpu-manager-4-cuda13 /run/dcgm
        grep '"entity_id": 0, "status": "Pass"' /run/dcgm
        systemctl is-enabled nvidia-dcgm
      changed_when: false
