---
- name: Match Fabric Manager to the driver
  nvidia_resolve:
    part: fabric_manager
    rules: "{{ _nvidia_rules }}"
    settings: "{{ _nvidia_driver_settings }}"
  register: nvidia_fabric_manager_wanted

- name: Choose Fabric Manager's packages
  ansible.builtin.set_fact:
    nvidia_fabric_manager_package_set: "{{ _nvidia_fabric.package_set }}"
