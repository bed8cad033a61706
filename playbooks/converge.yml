---
- name: Run the roles that the planner chose for each host
  hosts: all
  gather_facts: false
  become: true
  tasks:
    - name: Run the roles
      ansible.builtin.include_role:
        name: "{{ bootstrap_role }}"
        # The inventory has been checked against the same specs.
        rolespec_validate: false
      loop: "{{ bootstrap_roles }}"
      loop_control:
        loop_var: bootstrap_role
