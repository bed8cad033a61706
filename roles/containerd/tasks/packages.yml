---
- name: Look at the host's containerd
  containerd_present:
    source: "{{ containerd_source }}"
    version: "{{ _containerd_version }}"
    binary: "{{ _containerd_binary }}"
  register: containerd_present

- name: Choose containerd's packages
  ansible.builtin.set_fact:
    containerd_package_set: "{{ _containerd_package_sets[containerd_source] }}"
