---
timeout_factor:
  type: int
  default: 1
  between: [1, 20]
  cluster_wide: true
  description: >-
    Multiplies the timeouts that have no setting or flag of their own, including kubeadm's. Raise it for slow hosts or
    links. A new value causes no change on the hosts.
