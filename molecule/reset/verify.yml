---
- name: Verify
  hosts: all
  gather_facts: false
  tasks:
    - name: Nothing of the cluster runs or is stored
      ansible.builtin.shell: |
        set -ex
        test -z "$(ctr --namespace k8s.io tasks list --quiet)"
        test -z "$(ss --no-header --listening --tcp '( sport 6443 or sport 2379 or sport 10250 )')"
        test -z "$(find /var/lib/etcd /etc/kubernetes/pki /etc/kubernetes/manifests /etc/cni/net.d -type f)"
        test -z "$(ip link show type bridge)"
        test ! -L /root/.kube/config
      changed_when: false

    - name: The cluster's firewall rules are gone, and the site's stay
      ansible.builtin.command: iptables-save
      register: rules
      changed_when: false
      failed_when: rules.stdout is search('KUBE-|BOOTSTRAP') or '192.0.2.1' not in rules.stdout

    - name: Packages and images stay for the next cluster
      ansible.builtin.shell: kubeadm version && ctr --namespace k8s.io images list --quiet
      register: images
      changed_when: false
      failed_when: "'pause' not in images.stdout"
