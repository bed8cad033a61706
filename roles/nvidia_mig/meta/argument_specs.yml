---
argument_specs:
  main:
    short_description: A MIG layout, restored at boot
    options:
      mig_layout:
        type: list
        elements: str
        description: >-
          MIG instances, each as `[GPU[-GPU]:]PROFILE[*COUNT]`: `1g.10gb*7` on every GPU, or `0-3:3g.40gb*2` on four.
          GPUs that get none have MIG off, as all do with `off`. Unset, a layout made by others is left alone.
