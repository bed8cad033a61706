---
rdma_driver: inbox
doca_version: ""
doca_repository_url: https://linux.mellanox.com/public/repo/doca
doca_key_fingerprints: [70454E6BF5D9C2D3B78709E8DC726C5E41B9CC50]
gpudirect: auto
pcie_acs_off: false

bootstrap_rdma_kernel: "{{ ansible_facts.kernel }}"
