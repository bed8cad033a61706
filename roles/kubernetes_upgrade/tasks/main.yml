---
- name: Choose the Kubernetes packages
  ansible.builtin.include_role:
    name: kubernetes_packages
    tasks_from: packages
    rolespec_validate: false

# The kubelet is upgraded later, because it must never be newer than the API server.
- name: Install the new kubeadm
  package_sets:
    sets: ["{{ kubernetes_packages_package_set | combine({'packages': {'kubeadm': kubernetes_version}}) }}"]
    proxy: "{{ _proxy }}"
    lock_timeout: "{{ dpkg_lock_timeout }}"

- name: Upgrade the node with kubeadm
  kubeadm_upgrade:
    version: "{{ kubernetes_version }}"
    ignored_checks: "{{ kubeadm_ignore_preflight_errors }}"
