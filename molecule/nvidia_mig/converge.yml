---
- name: Converge
  hosts: workers
  vars:
    mig_layout: ["0:1g.10gb*3", "0:3g.40gb"]
  roles: [nvidia_mig]
