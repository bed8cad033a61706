---
- name: Build a cluster
  ansible.builtin.import_playbook: ../harness/cluster.yml

- name: Add something that is not the cluster's
  hosts: all
  gather_facts: false
  tasks:
    - name: Add a firewall rule of the site's
      ansible.builtin.iptables:
        chain: INPUT
        source: 192.0.2.1
        jump: DROP
