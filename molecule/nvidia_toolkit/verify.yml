---
- name: Verify the toolkit
  hosts: workers
  tasks:
    - name: A version below the security floor is refused
      ansible.builtin.include_tasks: ../harness/tasks/refusal.yml
      vars:
        refused_role: nvidia_toolkit
        refusal: CVE-2026-24260
        nvidia_toolkit_version: 1.17.8

    - name: The wanted version is held, and CDI lists the GPU
      ansible.builtin.shell: |
        set -ex
        { apt-mark showhold; nvidia-ctk --version; nvidia-ctk cdi list; } >/run/toolkit
        test "$(grep -c nvidia-container /run/toolkit)" = 4
        grep 'version 1.20.1' /run/toolkit
        grep -x nvidia.com/gpu=0 /run/toolkit
      changed_when: false

    - name: Lose the device that CUDA needs
      ansible.builtin.file:
        path: /dev/nvidia-uvm
        state: absent

    - name: Move to a toolkit whose own unit does not make it
      ansible.builtin.include_role:
        name: nvidia_toolkit
      vars:
        nvidia_toolkit_version: 1.19.1

    - name: CDI has the device, and the unit that runs at boot makes it again
      ansible.builtin.shell: |
        set -ex
        grep /dev/nvidia-uvm /var/run/cdi/nvidia.yaml
        rm /dev/nvidia-uvm
        systemctl is-enabled nvidia-cdi-refresh.service
        systemctl reset-failed nvidia-cdi-refresh.service
        systemctl restart nvidia-cdi-refresh.service
        test -e /dev/nvidia-uvm
      changed_when: true

    - name: That unit also lists the GPU when the module's file has the name of Debian's open driver
      ansible.builtin.shell: |
        set -ex
        cd "/lib/modules/$(uname -r)/updates/dkms"
        mv nvidia.ko nvidia-current-open.ko
        trap 'mv nvidia-current-open.ko nvidia.ko' EXIT
        rm /var/run/cdi/nvidia.yaml
        systemctl reset-failed nvidia-cdi-refresh.service
        systemctl restart nvidia-cdi-refresh.service
        grep /dev/nvidia0 /var/run/cdi/nvidia.yaml
      changed_when: true
