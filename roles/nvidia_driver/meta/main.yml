---
galaxy_info:
  author: The bootstrap maintainers
  description: The NVIDIA driver, pinned, loaded and persistent
  license: Apache-2.0
  min_ansible_version: "2.19"
dependencies: [nvidia_common]
