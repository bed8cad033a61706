---
training_operator:
  type: bool
  default: false
  cluster_wide: true
  description: Installs Kubeflow's training operator, for PyTorchJob and its like.
