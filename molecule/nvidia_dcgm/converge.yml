---
- name: Converge
  hosts: workers
  vars:
    nvidia_dcgm_version: 4.4.2
  roles: [nvidia_dcgm]
