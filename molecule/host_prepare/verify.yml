---
- name: Verify
  hosts: all
  gather_facts: false
  tasks:
    - name: Forwarding is on at once
      ansible.builtin.command: grep -x 1 /proc/sys/net/ipv4/ip_forward
      changed_when: false

    - name: The proxy is apt's default, and the exempt mirror is reached without it
      ansible.builtin.shell: |
        set -e
        eval "$(apt-config shell proxy Acquire::http::Proxy)"
        test "$proxy" = http://127.0.0.1:3128
        apt-get update --error-on=any
      changed_when: false

    - name: Unattended upgrades are told to leave the node's services alone
      ansible.builtin.command: apt-config dump Unattended-Upgrade::Package-Blacklist
      register: exempt
      changed_when: false
      failed_when: "'containerd' not in exempt.stdout or 'kube' not in exempt.stdout"

    - name: Close the connection
      ansible.builtin.meta: reset_connection

    - name: Power-cycle the host
      ansible.builtin.command:
        argv: [bootstrap, lab, "{{ item }}", --dir, "{{ lookup('env', 'LAB_DIR') }}", "{{ inventory_hostname }}"]
      loop: [stop, start]
      delegate_to: localhost
      become: false
      changed_when: true

    - name: Sysctls and modules are back, and nothing would turn swap on
      ansible.builtin.shell: |
        set -ex
        grep -x 1 /proc/sys/net/ipv4/ip_forward
        grep -x 601 /proc/sys/net/ipv4/tcp_keepalive_time
        test -d /sys/module/br_netfilter -a -d /sys/module/overlay
        test -z "$(findmnt --fstab --types swap)"
      changed_when: false
