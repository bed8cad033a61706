---
- name: Choose the load balancer's packages
  ansible.builtin.set_fact:
    api_endpoint_package_set:
      packages:
        haproxy: ""
        keepalived: ""
