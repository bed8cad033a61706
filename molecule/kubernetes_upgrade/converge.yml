---
- name: Converge
  hosts: workers
  vars:
    api_vip: ""
    kubernetes_version: 1.34.3
  roles: [kubernetes_upgrade]
