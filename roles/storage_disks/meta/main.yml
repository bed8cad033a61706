---
galaxy_info:
  author: The bootstrap maintainers
  description: Formats and mounts named disks, only if they are empty
  license: Apache-2.0
  min_ansible_version: "2.19"
dependencies: [common]
