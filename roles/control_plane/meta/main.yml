---
galaxy_info:
  author: The bootstrap maintainers
  description: Starts or joins a control plane
  license: Apache-2.0
  min_ansible_version: "2.19"
dependencies: [common]
