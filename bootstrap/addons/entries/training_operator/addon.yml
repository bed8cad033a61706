---
when: settings.training_operator
namespace: kubeflow
# Version 1 has no chart, and version 2 (Kubeflow Trainer) has no PyTorchJob.
chart: training-operator
kustomization: manifests/overlays/standalone
repository: https://github.com/kubeflow/trainer/archive/refs/tags
version: v1.9.4
fixed_values: [resources, namespace]
rolls_back: true
