---
addon_versions:
  type: dict
  cluster_wide: true
  description: "Other versions than the pinned ones, by add-on, such as {calico: v3.32.3}."
addon_chart_mirror:
  type: str
  cluster_wide: true
  pattern: (https?|oci)://[^\s/]+\S*
  needs: a URL that starts with https://, http:// or oci://
  description: One Helm repository that holds every add-on's chart. It may include USER:PASSWORD@.
addon_repositories:
  type: dict
  cluster_wide: true
  description: Helm repositories by add-on. These come before addon_chart_mirror.
addon_registries:
  type: dict
  cluster_wide: true
  description: >-
    Where add-ons' images come from in place of a registry, such as {nvcr.io: registry.example.test/nvcr}.
    Not needed for a registry in registry_mirrors.
addon_values:
  type: dict
  cluster_wide: true
  description: Helm values by add-on, laid over bootstrap's own. They reach no log or command line.
gpu_plugin:
  type: str
  choices: [device-plugin, operator, none]
  default: device-plugin
  cluster_wide: true
  description: What offers the GPUs to pods. NVIDIA's device plugin with feature discovery, or the GPU Operator.
gpu_priority_classes:
  type: bool
  default: true
  cluster_wide: true
  description: Makes the priority classes gpu-high-priority and gpu-low-priority.
