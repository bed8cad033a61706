---
- name: Converge
  hosts: all
  # The lab's inventory asks for containerd 2.x from an archive. This scenario starts from Debian's own 1.7.
  vars:
    containerd_source: distribution
    containerd_version: ""
  roles: [containerd]
