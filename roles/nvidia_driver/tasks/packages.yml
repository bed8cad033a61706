---
- name: Resolve the driver for this host's GPUs
  nvidia_resolve:
    part: driver
    rules: "{{ _nvidia_rules }}"
    settings: "{{ _nvidia_driver_settings }}"
  register: nvidia_driver_wanted

- name: Choose the driver's packages
  ansible.builtin.set_fact:
    nvidia_driver_package_set: "{{ nvidia_driver_wanted.resolved.package_set }}"
