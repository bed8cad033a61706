---
- name: Converge
  hosts: control_plane
  vars_files: [../harness/vars/cluster.yml]
  vars:
    bootstrap_init: true
  roles: [control_plane]
