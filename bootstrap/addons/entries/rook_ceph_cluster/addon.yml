---
when: facts.workers | selectattr("settings.ceph_disks") | list
namespace: rook-ceph
chart: rook-ceph-cluster
repository: https://charts.rook.io/release
version: v1.20.6
after: [rook-ceph, ceph-csi-drivers]
operands: [rook-ceph]
# Rook makes it last, once the monitors have quorum and the pools have disks.
expects: [Deployment rook-ceph/rook-ceph-mds-ceph-filesystem-a]
timeout: 1200
# Each of these could hand Rook a disk that was not named and checked.
fixed_values:
  - cephClusterSpec.storage.useAllNodes
  - cephClusterSpec.storage.useAllDevices
  - cephClusterSpec.storage.deviceFilter
  - cephClusterSpec.storage.devicePathFilter
  - cephClusterSpec.storage.devices
  - cephClusterSpec.storage.nodes
  - cephClusterSpec.storage.config.metadataDevice
  - cephClusterSpec.cleanupPolicy
not_removable: >-
  That could destroy the data in Ceph. Follow the teardown guide of Rook, which ends with `helm uninstall`.
