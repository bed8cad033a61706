---
infiniband_ports: []
infiniband_rate: 0
ipoib_addresses: []
ipoib_mtu: 2044
subnet_manager: false
subnet_manager_priority: 0
