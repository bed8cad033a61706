---
galaxy_info:
  author: The bootstrap maintainers
  description: RDMA drivers and libraries, memlock, GPUDirect and PCIe ACS
  license: Apache-2.0
  min_ansible_version: "2.19"
dependencies: [common]
