---
- name: Converge
  hosts: workers
  vars:
    infiniband_ports: [mlx5_1, ib0]
    ipoib_addresses: [10.20.0.7/16]
    ipoib_mtu: 4092
    subnet_manager: true
    subnet_manager_priority: 9
  roles: [infiniband]
