---
argument_specs:
  main:
    short_description: Runs kubeadm's upgrade on a drained node
    description: All of its inputs are defined by the common role.
    options: {}
