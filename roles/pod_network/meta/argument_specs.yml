---
argument_specs:
  main:
    short_description: Connects pods with a bridge and host routes
    options:
      bootstrap_control_plane:
        type: bool
        description: Whether the host is a control plane, and so can grant nodes the right to list each other.
