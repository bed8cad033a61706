---
- name: Install the packages
  ansible.builtin.import_playbook: ../harness/packages.yml

- name: Start a cluster
  hosts: control_plane
  vars:
    api_vip: ""
    bootstrap_init: true
  roles: [control_plane]
