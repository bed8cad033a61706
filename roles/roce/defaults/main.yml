---
roce_ports: []
roce_rate: 0
roce_addresses: []
roce_gateways: []
roce_mtu: 9000
roce_dscp: 26
roce_priority: 3
roce_cnp_dscp: 48
roce_pfc: true
roce_ecn: true
roce_software: false
