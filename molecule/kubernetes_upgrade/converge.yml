---
- name: Converge
  hosts: workers
  vars_files: [../harness/vars/cluster.yml]
  vars:
    kubernetes_version: 1.34.3
  roles: [kubernetes_upgrade]
