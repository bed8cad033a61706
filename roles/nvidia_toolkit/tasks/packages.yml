---
- name: Resolve the container toolkit
  nvidia_resolve:
    part: toolkit
    rules: "{{ _nvidia_rules }}"
    settings:
      nvidia_toolkit_version: "{{ nvidia_toolkit_version }}"
      nvidia_toolkit_repository: "{{ nvidia_toolkit_repository }}"
      nvidia_toolkit_key_fingerprints: "{{ nvidia_toolkit_key_fingerprints }}"
  register: nvidia_toolkit_wanted

- name: Choose the toolkit's packages
  ansible.builtin.set_fact:
    nvidia_toolkit_package_set: "{{ nvidia_toolkit_wanted.resolved }}"
