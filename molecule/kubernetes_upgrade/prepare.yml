---
- name: Build a cluster one minor version behind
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
          - "{{ {'api_vip': '', 'kubernetes_version': '1.33.4'} | to_json }}"
      changed_when: true

- name: Give the cluster something to keep
  hosts: all
  gather_facts: false
  tasks:
    - name: Write a secret
      ansible.builtin.command: kubectl create secret generic kept --from-literal word=rosebud
      changed_when: true
