---
- name: Choose the InfiniBand packages
  ansible.builtin.set_fact:
    infiniband_package_set:
      packages: "{{ {'opensm': '', 'infiniband-diags': ''} if subnet_manager | bool else {} }}"
