---
- name: Verify that a driver which does not load can be taken back
  hosts: workers
  tasks:
    - name: Make 595 fail to load
      ansible.builtin.command:
        argv: [bootstrap, lab, fault, --dir, "{{ lookup('env', 'LAB_DIR') }}", w1, driver-fails=595.91.07]
      delegate_to: localhost
      become: false
      changed_when: true

    - name: The role fails with the cause
      ansible.builtin.include_tasks: ../harness/tasks/refusal.yml
      vars:
        refused_role: nvidia_driver
        refusal: Input/output error
        nvidia_driver_version: 595.91.07

    - name: Go back
      ansible.builtin.include_role:
        name: nvidia_driver

    - name: Both GPUs answer on 580, which apt cannot move, and nothing of 595 is left
      ansible.builtin.shell: |
        set -ex
        nvidia-smi --query-gpu=driver_version,persistence_mode --format=csv,noheader >/run/gpus
        test "$(grep -cx '580.178.04, Enabled' /run/gpus)" = 2
        { dpkg-query -W '*nvidia*'; apt-get --simulate dist-upgrade; } >/run/packages
        ! grep -E '595\.91|^Inst .*nvidia' /run/packages
      changed_when: false

- name: Verify a reboot
  hosts: workers
  vars:
    nvidia_driver_version: 620.70.06
  tasks:
    - name: Hold the module, as a monitoring pod would
      ansible.builtin.shell: |
        set -e
        cp /usr/bin/sleep /usr/local/bin/dcgm-exporter
        systemd-run sh -c 'exec /usr/local/bin/dcgm-exporter infinity </dev/nvidiactl'
        touch /run/before-the-reboot
      changed_when: true

    - name: Move to 620
      ansible.builtin.include_role:
        name: nvidia_driver

    - name: It was rebooted into 620
      ansible.builtin.shell: test ! -e /run/before-the-reboot && grep -x 620.70.06 /sys/module/nvidia/version
      changed_when: false
