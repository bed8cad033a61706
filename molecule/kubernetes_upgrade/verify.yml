---
- name: Verify
  hosts: all
  gather_facts: false
  tasks:
    - name: The API server is the new version
      ansible.builtin.command: kubectl get --raw /version
      register: served
      changed_when: false
      until: served.rc == 0
      retries: 30
      delay: 1
      failed_when: served.rc != 0 or (served.stdout | from_json).gitVersion is not match('v1[.]34[.]3')

    - name: The secret can still be read
      ansible.builtin.command: kubectl get secret kept --output jsonpath={.data.word}
      register: kept
      changed_when: false
      failed_when: kept.stdout != 'rosebud' | b64encode

    - name: The new kubeadm is held, and the kubelet is left for later
      ansible.builtin.shell: |
        set -ex
        test "$(kubeadm version -o short)" = v1.34.3
        test "$(apt-mark showhold kubeadm)" = kubeadm
        test "$(kubelet --version)" = "Kubernetes v1.33.4"
      changed_when: false
