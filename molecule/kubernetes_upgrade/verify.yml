---
- name: Verify
  hosts: workers
  gather_facts: false
  tasks:
    - name: The kubelet's configuration was fetched from the cluster again
      ansible.builtin.slurp:
        src: /var/lib/kubelet/config.yaml
      register: config
      failed_when: "'from before' in config.content | b64decode or 'clusterDNS' not in config.content | b64decode"

    - name: The new kubeadm is held, and the kubelet is left for later
      ansible.builtin.shell: |
        set -ex
        test "$(kubeadm version -o short)" = v1.34.3
        test "$(apt-mark showhold kubeadm)" = kubeadm
        test "$(kubelet --version)" = "Kubernetes v1.33.4"
      changed_when: false
