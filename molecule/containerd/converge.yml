---
- name: Converge
  hosts: all
  roles: [containerd]
