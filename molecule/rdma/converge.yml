---
- name: Converge
  hosts: workers
  vars:
    pcie_acs_off: true
  roles: [rdma]
