---
- name: Converge
  hosts: workers
  vars_files: [vars/rails.yml]
  roles: [roce]
