---
- name: Choose the RDMA packages
  ansible.builtin.set_fact:
    rdma_package_set: >-
      {{ {'packages': _rdma_packages} | combine(_rdma_doca if rdma_driver == 'doca' else {}, recursive=true) }}
