---
- name: Converge
  hosts: all
  vars:
    api_vip: ""
    api_extra_sans: [api.example.test]
    bootstrap_init: true
  roles: [control_plane]
