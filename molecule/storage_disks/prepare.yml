---
- name: Prepare
  hosts: all
  gather_facts: false
  tasks:
    # A container has no block devices, so nothing is mounted here.
    - name: Make image files that stand in for disks
      ansible.builtin.shell: |
        set -e
        mkdir -p /dev/disk/by-id
        for name in empty swap raw; do
          truncate --size 200M /var/tmp/$name
          ln -s /var/tmp/$name /dev/disk/by-id/nvme-$name
        done
        mkswap /var/tmp/swap
        printf results | dd of=/var/tmp/raw bs=1M seek=199 conv=notrunc
        cksum /var/tmp/empty /var/tmp/swap /var/tmp/raw >/var/tmp/before
      args:
        creates: /var/tmp/before
