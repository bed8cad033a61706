---
argument_specs:
  main:
    short_description: Removes a node's cluster state
    description: All of its inputs are defined by the common role.
    options: {}
