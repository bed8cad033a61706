---
- name: Converge
  hosts: all
  roles: [kubernetes_packages]
