---
rdma_driver: inbox
doca_version: ""
doca_repository_url: https://linux.mellanox.com/public/repo/doca
gpudirect: auto
pcie_acs_off: false
