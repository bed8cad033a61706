---
- name: Build a cluster without a pod network
  ansible.builtin.import_playbook: ../harness/cluster.yml
  vars:
    cluster_cni: none
