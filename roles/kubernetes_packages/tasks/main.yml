---
- name: Choose the packages
  ansible.builtin.import_tasks: packages.yml

- name: Make the kubelet's folders
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    mode: "0755"
  loop:
    - /etc/kubernetes/kubelet.conf.d
    - /etc/systemd/system/kubelet.service.d

- name: Choose the resolver file for pods
  kubelet_resolver:
  register: kubernetes_packages_resolver
  when: not _kubelet_resolver_is_set

- name: Configure the kubelet
  ansible.builtin.template:
    src: "{{ item.key }}"
    dest: "{{ item.value }}"
    mode: "0644"
    backup: "{{ item.key == 'kubelet.env.j2' }}"
  loop: "{{ _kubelet_config_files | dict2items }}"
  register: kubernetes_packages_config

- name: Keep the kubelet's cluster traffic off any proxy
  unit_no_proxy:
    name: kubelet.service
    no_proxy: "{{ _proxy.no_proxy }}"
  register: kubernetes_packages_no_proxy

- name: Install kubeadm, kubectl and the kubelet
  package_sets:
    sets: ["{{ kubernetes_packages_package_set }}"]
    proxy: "{{ _proxy }}"
    lock_timeout: "{{ dpkg_lock_timeout }}"
  register: kubernetes_packages_installed

- name: Forget the CPU assignments of another policy
  cpu_manager_state:
    folder: "{{ kubelet_data_dir }}"
    policy: "{{ _kubelet_config.cpuManagerPolicy | default('') }}"
    config_changed: "{{ kubernetes_packages_config is changed }}"

# The kubelet is not started here, because it cannot run until kubeadm has written its configuration.
- name: Enable the kubelet
  unit_state:
    name: kubelet.service
    config: "{{ _kubelet_config_files.values() | list + ['/usr/bin/kubelet'] }}"
    config_changed: >-
      {{ kubernetes_packages_no_proxy.needs_restart or (ansible_check_mode and kubernetes_packages_config is changed) }}
    start: false

- name: Leave a receipt
  receipt:
    role: kubernetes_packages
    stamps: "{{ bootstrap_receipts }}"
    files: >-
      {{ _kubelet_config_files.values() | list + [kubernetes_packages_no_proxy.path]
         + kubernetes_packages_installed.source_files }}
    packages: "{{ kubernetes_packages_package_set.packages }}"
    facts: "{{ kubernetes_packages_resolver.depends_on | default({}) }}"
