---
argument_specs:
  main:
    short_description: Formats and mounts named disks, only if they are empty
    options:
      local_disks:
        type: list
        elements: str
        description: A worker's disks for the storage class local-nvme, as /dev/disk/by-id/NAME. They must be empty.
      ceph_disks:
        type: list
        elements: str
        description: A worker's disks for Rook Ceph, as /dev/disk/by-id/NAME. They must be empty.
