---
- name: Load the RDMA modules
  hosts: workers
  vars:
    rdma_driver: preinstalled
  roles: [rdma]
  tasks:
    - name: Put a stand-in ahead of OpenSM, which needs a real port
      ansible.builtin.copy:
        content: |
          #!/bin/sh
          echo "$*" >/run/opensm-stand-in
          exec sleep infinity
        dest: /usr/local/sbin/opensm
        mode: "0755"
