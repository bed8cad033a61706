---
- name: Install the driver
  hosts: workers
  roles: [nvidia_driver]
