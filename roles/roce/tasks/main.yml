---
- name: Configure the rails
  ansible.builtin.import_role:
    name: rdma
    tasks_from: settings
    rolespec_validate: false
  vars:
    _fabric_role: roce
    _fabric_settings:
      ip: "{{ ip }}"
      roce_ports: "{{ roce_ports }}"
      roce_addresses: "{{ roce_addresses }}"
      roce_gateways: "{{ roce_gateways }}"
      roce_mtu: "{{ roce_mtu }}"
      roce_dscp: "{{ roce_dscp }}"
      roce_priority: "{{ roce_priority }}"
      roce_cnp_dscp: "{{ roce_cnp_dscp }}"
      roce_pfc: "{{ roce_pfc }}"
      roce_ecn: "{{ roce_ecn }}"
      roce_software: "{{ roce_software }}"

- name: Leave a receipt
  receipt:
    role: roce
    stamps: "{{ bootstrap_receipts }}"
    files: "{{ rdma_fabric_files }}"
    units: [bootstrap-roce.service]
