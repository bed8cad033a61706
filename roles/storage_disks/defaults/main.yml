---
local_disks: []
ceph_disks: []
