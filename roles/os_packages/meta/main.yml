---
galaxy_info:
  author: The bootstrap maintainers
  description: Keeps the kernel and other packages at stated versions
  license: Apache-2.0
  min_ansible_version: "2.19"
dependencies: [common]
