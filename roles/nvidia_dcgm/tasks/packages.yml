---
- name: Match DCGM to the driver and the GPUs
  nvidia_resolve:
    part: dcgm
    rules: "{{ _nvidia_rules }}"
    settings: "{{ _nvidia_driver_settings | combine({'nvidia_dcgm_version': nvidia_dcgm_version}) }}"
  register: nvidia_dcgm_wanted

- name: Choose DCGM's packages
  ansible.builtin.set_fact:
    nvidia_dcgm_package_set: "{{ nvidia_dcgm_wanted.resolved }}"
