---
- name: Converge
  hosts: all
  vars_files: [vars/source.yml]
  roles: [common]
  tasks:
    - name: Install an exact package from a signed source
      package_sets:
        sets: [{sources: ["{{ source }}"], packages: {kubectl: "{{ kubernetes_version }}"}}]
