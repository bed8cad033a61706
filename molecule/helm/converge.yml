---
- name: Converge
  hosts: all
  roles: [helm]
