---
- name: Verify
  hosts: all
  tasks:
    - name: A version that the repository lacks is refused, with those that it has
      ansible.builtin.include_tasks: ../harness/tasks/refusal.yml
      vars:
        refused_role: kubernetes_packages
        refusal: kubeadm 1.34.99 is not in the apt sources, which offer 1.34.
        kubernetes_version: 1.34.99

    - name: The programs are still the exact version, and its old flags were kept
      ansible.builtin.shell: |
        set -ex
        test "$(kubeadm version -o short)" = v{{ kubernetes_version }}
        test "$(kubelet --version)" = "Kubernetes v{{ kubernetes_version }}"
        test -x /opt/cni/bin/bridge
        grep -e --v=4 /etc/default/kubelet.*~
      changed_when: false

    - name: The kubelet is enabled
      ansible.builtin.systemd_service:
        name: kubelet
        enabled: true
      check_mode: true
      register: enabling
      failed_when: enabling is changed

    - name: They are held
      ansible.builtin.command: apt-mark showhold
      register: held
      changed_when: false
      failed_when: held.stdout_lines != ['kubeadm', 'kubectl', 'kubelet']
