---
galaxy_info:
  author: The bootstrap maintainers
  description: DCGM, for GPU diagnostics
  license: Apache-2.0
  min_ansible_version: "2.19"
dependencies: [nvidia_common]
