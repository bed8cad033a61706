---
- name: Choose containerd's packages
  ansible.builtin.set_fact:
    containerd_package_set: "{{ _containerd_package_sets[containerd_source] }}"
