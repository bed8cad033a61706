---
- name: Converge
  hosts: all
  vars:
    os_packages: {hello: "2.10"}
  roles: [os_packages]
