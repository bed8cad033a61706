---
- name: Converge
  hosts: all
  vars:
    ceph_disks: [/dev/disk/by-id/nvme-empty]
  roles: [storage_disks]
