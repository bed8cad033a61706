---
- name: Install the packages
  ansible.builtin.import_playbook: ../harness/packages.yml

- name: Start a cluster
  hosts: control_plane
  vars_files: [../harness/vars/cluster.yml]
  vars:
    bootstrap_init: true
  roles: [control_plane]

- name: Give the worker's services a proxy that bootstrap was not told of
  hosts: workers
  gather_facts: false
  tasks:
    # Nothing listens at this proxy's address, so the join works only if the kubelet bypasses the proxy.
    - name: Set it in systemd's environment
      ansible.builtin.command: systemctl set-environment HTTPS_PROXY=http://127.0.0.1:3128 no_proxy=site.test
      changed_when: true
