---
- name: Give the hosts the shared cluster's settings
  hosts: all
  gather_facts: false
  tasks:
    - name: Read them
      ansible.builtin.include_vars: vars/cluster.yml

- name: Build the cluster, unless an earlier scenario has
  ansible.builtin.import_playbook: ../../playbooks/build.yml
  vars:
    cni: "{{ cluster_cni | default('bridge') }}"
