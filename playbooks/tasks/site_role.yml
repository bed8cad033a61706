---
- name: Say which role begins
  ansible.builtin.set_fact:
    bootstrap_begins: "{{ bootstrap_role }}"

# For each role anew, since an earlier role may have rebooted the host or loaded a driver.
- name: Gather facts
  ansible.builtin.setup:

# If the role fails halfway, it has to run again even when the inventory is then set back.
- name: Mark the receipt as unfinished
  receipt:
    role: "{{ bootstrap_role }}"
    stamps: {}

- name: Run the role
  ansible.builtin.include_role:
    name: "{{ bootstrap_site_role_folders[bootstrap_role] }}"

- name: Run the handlers that the role has notified
  ansible.builtin.meta: flush_handlers

- name: Leave a receipt
  receipt:
    role: "{{ bootstrap_role }}"
    stamps: "{{ bootstrap_receipts }}"
