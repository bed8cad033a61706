---
monitoring:
  type: bool
  default: false
  cluster_wide: true
  description: Installs Prometheus, Alertmanager, Grafana and the DCGM exporter, with alerts and a GPU dashboard.
monitoring_retention_days:
  type: int
  default: 45
  between: [1, 3650]
  cluster_wide: true
  description: How long Prometheus keeps samples, and so how far back `cost` can look.
monitoring_storage_class:
  type: str
  cluster_wide: true
  pattern: "[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?"
  needs: the name of a storage class, such as local-nvme
  description: >-
    The storage class for Prometheus' samples. The default is Ceph if the cluster has it, then a disk from local_disks,
    then a folder on one worker.
monitoring_storage_gb:
  type: int
  default: 200
  between: [1, 1000000]
  cluster_wide: true
  description: The size of Prometheus' volume when it is first made, in GiB.
