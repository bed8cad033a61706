---
argument_specs:
  main:
    short_description: DCGM, for GPU diagnostics
    options:
      nvidia_dcgm_version:
        type: str
        description: The exact DCGM release to install on hosts with GPUs, such as 4.4.2. Empty installs none.
