---
- name: Choose the packages
  ansible.builtin.import_tasks: packages.yml

- name: Install the container toolkit
  package_sets:
    sets: ["{{ nvidia_toolkit_package_set }}"]
    proxy: "{{ _proxy }}"
    lock_timeout: "{{ dpkg_lock_timeout }}"
  register: nvidia_toolkit_installed

- name: Make the toolkit's folders
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    mode: "0755"
  loop: "{{ _nvidia_toolkit_files.values() | map('dirname') }}"

# The configuration is written after the package is installed, because the package rewrites it. No restart is needed:
# the NVIDIA runtime reads the configuration again for each container.
- name: Configure the toolkit
  ansible.builtin.copy:
    src: "{{ item.key }}"
    dest: "{{ item.value }}"
    mode: "0644"
    backup: "{{ item.key == 'config.toml' }}"
  loop: "{{ _nvidia_toolkit_files | dict2items }}"

- name: Describe the GPUs to CDI
  nvidia_cdi:
    toolkit_changed: "{{ nvidia_toolkit_installed.installs is truthy }}"

- name: Leave a receipt
  receipt:
    role: nvidia_toolkit
    stamps: "{{ bootstrap_receipts }}"
    files: "{{ _nvidia_toolkit_files.values() | list + nvidia_toolkit_installed.source_files + ['/dev/nvidia-uvm'] }}"
    packages: "{{ nvidia_toolkit_package_set.packages }}"
