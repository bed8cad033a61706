---
galaxy_info:
  author: The bootstrap maintainers
  description: Connects pods with a bridge and host routes
  license: Apache-2.0
  min_ansible_version: "2.19"
dependencies: [common]
