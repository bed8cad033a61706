---
galaxy_info:
  author: The bootstrap maintainers
  description: IPoIB and an optional subnet manager
  license: Apache-2.0
  min_ansible_version: "2.19"
dependencies: [common]
