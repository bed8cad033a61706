---
- name: Choose the filesystem's tools
  ansible.builtin.set_fact:
    storage_disks_package_set:
      packages: "{{ {'e2fsprogs': ''} if local_disks else {} }}"
