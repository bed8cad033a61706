---
- name: Load the RDMA modules
  hosts: workers
  vars:
    rdma_driver: preinstalled
  roles: [rdma]
