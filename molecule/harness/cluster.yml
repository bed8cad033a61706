---
- name: Build a cluster without a virtual IP
  hosts: localhost
  gather_facts: false
  become: false
  strategy: linear
  tasks:
    - name: Run bootstrap cluster
      ansible.builtin.command:
        argv:
          - bootstrap
          - cluster
          - "{{ lookup('env', 'LAB_DIR') }}/inventory.ini"
          - -e
          - "{{ {'api_vip': '', 'cni': cluster_cni | default('bridge')} | to_json }}"
      changed_when: true
