---
galaxy_info:
  author: The bootstrap maintainers
  description: RoCE v2 addresses, routes and quality of service
  license: Apache-2.0
  min_ansible_version: "2.19"
dependencies: [common]
