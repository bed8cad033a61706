---
- name: Converge
  hosts: all
  vars:
    host_sysctls: {net.ipv4.tcp_keepalive_time: 601}
    # Nothing listens at this proxy's address, so the install works only if no_proxy is honoured.
    http_proxy: http://127.0.0.1:3128
    no_proxy: [mirror.lab]
  roles: [host_prepare]
