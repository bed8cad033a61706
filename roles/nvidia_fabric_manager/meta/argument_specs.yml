---
argument_specs:
  main:
    short_description: Fabric Manager, NVLSM and IMEX, matched to the driver
    options: {}
