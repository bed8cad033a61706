---
when: facts.workers | selectattr("settings.local_disks") | list
namespace: local-nvme
chart: local-path-provisioner
repository: oci://ghcr.io/rancher/local-path-provisioner/charts
version: 0.0.37
rolls_back: true
