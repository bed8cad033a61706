---
- name: Converge
  hosts: w1
  roles: [nvidia_driver]
