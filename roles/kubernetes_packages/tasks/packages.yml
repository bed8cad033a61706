---
- name: Choose the Kubernetes packages
  ansible.builtin.set_fact:
    kubernetes_packages_package_set:
      sources:
        - name: kubernetes
          uri: "{{ _kubernetes_repository }}"
          suite: /
          components: ""
          key_url: "{{ _kubernetes_repository }}Release.key"
          fingerprints: "{{ kubernetes_apt_key_fingerprints }}"
      packages:
        kubeadm: "{{ kubernetes_version }}"
        kubectl: "{{ kubernetes_version }}"
        kubelet: "{{ kubernetes_version }}"
        kubernetes-cni: ""
