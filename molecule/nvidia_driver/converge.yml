---
- name: Converge
  hosts: workers
  roles: [nvidia_driver]
