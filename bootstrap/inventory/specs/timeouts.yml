---
timeout_factor:
  type: int
  default: 1
  between: [1, 20]
  cluster_wide: true
  description: >-
    For slow hosts or links. Multiplies the time limits that have no setting or flag of their own, kubeadm's
    included. Changing it changes nothing on the hosts.
