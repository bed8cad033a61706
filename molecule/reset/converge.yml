---
- name: Converge
  hosts: all
  vars_files: [../harness/vars/cluster.yml]
  roles: [reset]
