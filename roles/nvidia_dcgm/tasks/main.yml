---
- name: Choose the packages
  ansible.builtin.import_tasks: packages.yml

- name: Install DCGM
  package_sets:
    sets: ["{{ nvidia_dcgm_package_set }}"]
    proxy: "{{ _proxy }}"
    lock_timeout: "{{ dpkg_lock_timeout }}"
  register: nvidia_dcgm_installed

- name: Run DCGM's daemon
  unit_state:
    name: nvidia-dcgm.service
    config: [/usr/bin/nv-hostengine]
    config_changed: "{{ nvidia_dcgm_installed.installs is truthy }}"
    in_use: false

- name: Wait until DCGM answers
  ansible.builtin.command: dcgmi discovery -l
  register: nvidia_dcgm_answer
  until: nvidia_dcgm_answer is success
  retries: 30
  delay: 2
  changed_when: false
  when: not ansible_check_mode

- name: Leave a receipt
  receipt:
    role: nvidia_dcgm
    stamps: "{{ bootstrap_receipts }}"
    files: "{{ nvidia_dcgm_installed.source_files }}"
    packages: "{{ nvidia_dcgm_package_set.packages }}"
    units: [nvidia-dcgm.service]
