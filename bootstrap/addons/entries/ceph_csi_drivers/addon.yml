---
when: facts.workers | selectattr("settings.ceph_disks") | list
namespace: rook-ceph
chart: ceph-csi-drivers
repository: https://ceph.github.io/ceph-csi-operator
# That of the CSI operator, which Rook's chart brings.
version: 1.0.4
after: [rook-ceph]
not_removable: >-
  That could destroy the data in Ceph. Follow the teardown guide of Rook, which ends with `helm uninstall`.
