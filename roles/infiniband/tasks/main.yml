---
- name: Choose the packages
  ansible.builtin.import_tasks: packages.yml

- name: Load IPoIB at every boot
  ansible.builtin.copy:
    content: "{{ (['# Managed by bootstrap.'] + _infiniband_modules + ['']) | join('\n') }}"
    dest: "{{ _infiniband_modules_file }}"
    mode: "0644"

- name: Load IPoIB
  kernel_state:
    modules: "{{ _infiniband_modules }}"

- name: Configure the ports
  ansible.builtin.import_role:
    name: rdma
    tasks_from: settings
    rolespec_validate: false
  vars:
    _fabric_role: infiniband
    _fabric_settings:
      ip: "{{ ip }}"
      infiniband_ports: "{{ infiniband_ports }}"
      ipoib_addresses: "{{ ipoib_addresses }}"
      ipoib_mtu: "{{ ipoib_mtu }}"
      subnet_manager_priority: "{{ subnet_manager_priority }}"

- name: Run a subnet manager
  ansible.builtin.include_tasks: subnet_manager.yml
  when: subnet_manager | bool

- name: Run no subnet manager
  unit_absent:
    name: "{{ _infiniband_manager }}"
  when: not subnet_manager | bool

- name: Leave a receipt
  receipt:
    role: infiniband
    stamps: "{{ bootstrap_receipts }}"
    files: "{{ rdma_fabric_files + [_infiniband_modules_file, _infiniband_manager_file] }}"
    packages: "{{ infiniband_package_set.packages }}"
    units: "{{ ['bootstrap-infiniband.service'] + ([_infiniband_manager] if subnet_manager | bool else []) }}"
    modules: "{{ _infiniband_modules }}"
