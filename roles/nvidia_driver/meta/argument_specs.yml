---
argument_specs:
  main:
    short_description: The NVIDIA driver, pinned, loaded and persistent
    options: {}
