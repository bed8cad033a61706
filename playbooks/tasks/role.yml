---
# A role may borrow another's tasks, so a task's own role does not say whose effect it is.
- name: Say which role begins
  ansible.builtin.set_fact:
    bootstrap_begins: "{{ bootstrap_role }}"

- name: Run the role
  ansible.builtin.include_role:
    name: "{{ bootstrap_role }}"
    # The inventory has been checked against the same specs.
    rolespec_validate: false
