---
- name: Make the host unfit for Kubernetes
  hosts: all
  gather_facts: false
  tasks:
    - name: List swap in fstab, and turn forwarding off as a hardening guide would
      ansible.builtin.shell: |
        set -e
        echo '/swap.img none swap sw 0 0' >>/etc/fstab
        mkdir -p /etc/sysctl.d
        echo 'net.ipv4.ip_forward = 0' >/etc/sysctl.d/99-hardening.conf
        echo 0 >/proc/sys/net/ipv4/ip_forward
      changed_when: true
