---
- name: Converge
  hosts: all
  roles: [reset]
