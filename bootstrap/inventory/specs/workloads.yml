---
training_operator:
  type: bool
  default: false
  cluster_wide: true
  description: Installs Kubeflow's training operator, which runs PyTorchJob and similar kinds of job.
