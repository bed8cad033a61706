---
galaxy_info:
  author: The bootstrap maintainers
  description: Fabric Manager, NVLSM and IMEX, matched to the driver
  license: Apache-2.0
  min_ansible_version: "2.19"
dependencies: [nvidia_common]
