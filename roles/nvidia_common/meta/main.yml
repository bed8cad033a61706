---
galaxy_info:
  author: The bootstrap maintainers
  description: Settings and rules that the GPU roles share
  license: Apache-2.0
  min_ansible_version: "2.19"
dependencies: [common]
