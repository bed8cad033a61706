---
- name: Leave a configuration from before
  hosts: all
  gather_facts: false
  tasks:
    - name: Turn CRI off, as Docker's package does
      ansible.builtin.shell: mkdir -p /etc/containerd && echo 'disabled_plugins = ["cri"]' >/etc/containerd/config.toml
      changed_when: true
