---
- name: Run a stand-in API server on each control plane
  hosts: all
  roles: [common]
  tasks:
    - name: Install OpenSSL
      package_sets:
        sets: [{packages: {openssl: ""}}]

    - name: Answer every request on 6443 with 200, under the host's name
      ansible.builtin.shell: |
        set -e
        openssl req -x509 -newkey ed25519 -nodes -subj /CN={{ inventory_hostname }} -keyout /run/api.key -out /run/api.crt
        systemd-run --unit=stand-in-api openssl s_server -www -accept 6443 -key /run/api.key -cert /run/api.crt
      changed_when: true
