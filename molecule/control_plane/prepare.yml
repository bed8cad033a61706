---
- name: Install the packages
  ansible.builtin.import_playbook: ../harness/packages.yml
