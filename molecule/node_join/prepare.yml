---
- name: Install the packages
  ansible.builtin.import_playbook: ../harness/packages.yml

- name: Start a cluster
  hosts: control_plane
  vars_files: [../harness/vars/cluster.yml]
  vars:
    bootstrap_init: true
  roles: [control_plane]
