---
- name: Load the RDMA modules
  hosts: workers
  vars:
    rdma_driver: preinstalled
  roles: [rdma]
  tasks:
    - name: Record what OpenSM's stand-in is given
      ansible.builtin.copy:
        content: |
          #!/bin/sh
          echo "$*" >/run/opensm-stand-in
          exec /usr/sbin/opensm "$@"
        dest: /usr/local/sbin/opensm
        mode: "0755"
