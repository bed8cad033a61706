---
argument_specs:
  main:
    short_description: Connects pods with a bridge and host routes
    description: All of its inputs are defined by the common role.
    options: {}
