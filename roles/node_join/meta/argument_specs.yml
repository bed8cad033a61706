---
argument_specs:
  main:
    short_description: Joins a worker
    description: All of its inputs are defined by the common role.
    options: {}
