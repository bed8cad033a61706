---
- name: Converge
  hosts: workers
  vars_files: [rails.yml]
  roles: [roce]
