---
- name: Converge
  hosts: all
  vars:
    bootstrap_control_plane_addresses: "{{ groups.control_plane | map('extract', hostvars, 'ansible_host') | list }}"
  roles: [api_endpoint]
