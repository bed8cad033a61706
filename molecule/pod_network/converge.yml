---
- name: Converge
  hosts: all
  vars:
    api_vip: ""
    bootstrap_control_plane_addresses: ["{{ hostvars.cp1.ansible_host }}"]
  roles: [pod_network]
