---
roce_ports: [rail0, mlx5_1]
roce_addresses: [10.30.0.7/24, 10.31.0.7/24]
roce_gateways: [10.30.0.1, 10.31.0.1]
