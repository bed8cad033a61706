---
- name: Converge
  hosts: workers
  roles: [nvidia_fabric_manager]
