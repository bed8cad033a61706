---
- name: Choose the packages
  ansible.builtin.import_tasks: packages.yml

- name: Install the driver
  ansible.builtin.import_tasks: install.yml
  when: _nvidia_driver_is_ours

- name: Load the driver
  nvidia_kernel_module:
    state: loaded
    version: "{{ nvidia_driver_version }}"
    flavour: "{{ nvidia_driver_wanted.resolved.flavour }}"
  register: nvidia_driver_loaded

- name: Run the persistence daemon
  unit_state:
    name: nvidia-persistenced.service
    config: ["{{ _nvidia_persistence_drop_in }}"]
    config_changed: >-
      {{ ansible_check_mode
         and nvidia_driver_config.results | selectattr('item.key', '==', 'persistenced.conf') | first is changed }}
  when: _nvidia_driver_is_ours

- name: Verify the driver
  nvidia_driver_verify:
    version: "{{ nvidia_driver_version }}"
    persistent: "{{ _nvidia_driver_is_ours }}"
    reloaded: "{{ nvidia_driver_loaded is changed or nvidia_driver_installed is changed }}"
  register: nvidia_driver_verified

- name: Leave a receipt
  receipt:
    role: nvidia_driver
    stamps: "{{ bootstrap_receipts }}"
    files: >-
      {{ _nvidia_driver_files.values() | list + nvidia_driver_installed.source_files
         + nvidia_driver_package_set.programs | list
         if _nvidia_driver_is_ours else [] }}
    packages: "{{ nvidia_driver_package_set.packages }}"
    units: "{{ ['nvidia-persistenced.service'] if _nvidia_driver_is_ours else [] }}"
    modules: [nvidia_uvm]
    facts: "{{ nvidia_driver_verified.facts | default({}) }}"
