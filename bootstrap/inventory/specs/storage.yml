---
nfs_export:
  type: str
  cluster_wide: true
  pattern: "[A-Za-z0-9][-.A-Za-z0-9]*:/\\S*"
  needs: SERVER:/PATH, such as nfs1.example.test:/srv/cluster
  description: An NFS export, as SERVER:/PATH, for the storage classes nfs and nfs-models.
nfs_mount_options:
  type: list
  elements: str
  default: [nfsvers=4.1, hard]
  cluster_wide: true
  description: The mount options for nfs_export.
