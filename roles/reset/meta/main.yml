---
galaxy_info:
  author: The bootstrap maintainers
  description: Removes a node's cluster state
  license: Apache-2.0
  min_ansible_version: "2.19"
dependencies: [common]
