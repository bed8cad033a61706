---
when: facts.workers | selectattr("settings.ceph_disks") | list
namespace: rook-ceph
chart: rook-ceph-cluster
repository: https://charts.rook.io/release
version: v1.20.6
after: [rook-ceph, ceph-csi-drivers]
operands: [rook-ceph]
# Rook creates this Deployment last, once the monitors have quorum and the pools have disks.
expects: [Deployment rook-ceph/rook-ceph-mds-ceph-filesystem-a]
timeout: 1200
# Each of these values could give Rook a disk that is not in ceph_disks, and so was never checked.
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
  Removing it could destroy the data in Ceph. Follow the teardown guide of Rook, which ends with `helm uninstall`.
