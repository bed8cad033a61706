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
gpu_operator_drivers:
  type: bool
  cluster_wide: true
  description: The GPU Operator runs the driver and the toolkit, and the hosts get neither. Needs containerd 2.1.
gpu_time_slices:
  type: int
  default: 1
  between: [1, 48]
  description: Offers each GPU or MIG instance this many times, to pods that take turns on it.
gpu_mps_clients:
  type: int
  default: 1
  between: [1, 48]
  description: Offers each GPU this many times, to pods that each get that share of it through MPS.
mig_strategy:
  type: str
  choices: [auto, single, mixed, none]
  default: auto
  description: >-
    single offers MIG instances as nvidia.com/gpu, and mixed as nvidia.com/mig-PROFILE. auto is single where
    a host has one profile throughout. none allows no mig_layout.
gpu_scheduler:
  type: str
  choices: [pack, spread, none]
  default: pack
  cluster_wide: true
  description: How the scheduler named gpu-scheduler places pods by GPU, in a cluster that has GPUs.
rdma_device_plugin:
  type: bool
  cluster_wide: true
  description: Offers each worker's InfiniBand and RoCE ports to pods, as rdma/fabric.
teams:
  type: list
  elements: dict
  cluster_wide: true
  description: Each gets a namespace, a quota, a network policy and a role. A limit that is left out does not apply.
  options:
    name:
      type: str
      required: true
      pattern: "[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
      needs: at most 63 lower-case letters, digits and -
      description: Also its namespace's.
    gpus:
      type: int
      between: [0, 1000000]
      description: How many nvidia.com/gpu its pods may hold. A time slice counts as one.
    mig:
      type: dict
      description: "Instances by profile, such as {1g.10gb: 4}. With gpus set, a profile that is left out gets none."
    cpu:
      type: str
      pattern: '[0-9]{1,9}(\.[0-9]{1,3}|m)?'
      needs: a number of CPUs, such as 64 or 500m
      description: The CPUs that its pods may request.
    memory:
      type: str
      pattern: '[0-9]{1,15}(\.[0-9]{1,3})?([KMGTP]i|[kMGTP])'
      needs: a size with its unit, such as 512Gi
      description: The memory that its pods may request.
    pod_security:
      type: str
      choices: [restricted, baseline, privileged]
      default: baseline
      description: The Pod Security level that is enforced.
    groups:
      type: list
      elements: str
      description: The groups that may work in the namespace. With neither these nor users, the one named as the team is.
    users:
      type: list
      elements: str
      description: The users that may.
