---
when: facts.workers | selectattr("settings.ceph_disks") | list
namespace: rook-ceph
chart: ceph-csi-drivers
repository: https://ceph.github.io/ceph-csi-operator
# This must match the version of the CSI operator that Rook's chart installs.
version: 1.0.4
after: [rook-ceph]
not_removable: >-
  Removing it could destroy the data in Ceph. Follow the teardown guide of Rook, which ends with `helm uninstall`.
