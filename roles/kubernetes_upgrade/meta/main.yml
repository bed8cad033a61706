---
galaxy_info:
  author: The bootstrap maintainers
  description: Runs kubeadm's upgrade on a drained node
  license: Apache-2.0
  min_ansible_version: "2.19"
dependencies: [common]
