---
galaxy_info:
  author: The bootstrap maintainers
  description: Makes the operating system fit for a kubelet
  license: Apache-2.0
  min_ansible_version: "2.19"
dependencies: [common]
