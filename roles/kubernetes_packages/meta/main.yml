---
galaxy_info:
  author: The bootstrap maintainers
  description: Installs kubeadm, kubectl and the kubelet
  license: Apache-2.0
  min_ansible_version: "2.19"
dependencies: [common]
