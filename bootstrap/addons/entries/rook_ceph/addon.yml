---
when: facts.workers | selectattr("settings.ceph_disks") | list
namespace: rook-ceph
chart: rook-ceph
repository: https://charts.rook.io/release
version: v1.20.6
not_removable: >-
  Removing it could destroy the data in Ceph. Follow the teardown guide of Rook, which ends with `helm uninstall`.
