---
# Applies _fabric_settings now and at every boot. The infiniband and roce roles include this file too.
- name: Apply the settings of {{ _fabric_role }}
  fabric_settings:
    role: "{{ _fabric_role }}"
    settings: "{{ _fabric_settings }}"
    program: "{{ _fabric_program }}"
    sources: "{{ _fabric_sources }}"
  register: rdma_fabric

- name: Write the unit that restores them
  ansible.builtin.template:
    src: restore.service.j2
    dest: /etc/systemd/system/{{ _fabric_unit }}
    mode: "0644"

- name: Restore them at every boot
  unit_state:
    name: "{{ _fabric_unit }}"

- name: Name the files for the receipt
  ansible.builtin.set_fact:
    rdma_fabric_files: ["{{ _fabric_program }}", "/etc/systemd/system/{{ _fabric_unit }}"]
