---
- name: Run the role {{ bootstrap_role }}
  ansible.builtin.include_role:
    name: "{{ bootstrap_role }}"
  when: bootstrap_role_conditions[bootstrap_role]

# The rdma role builds DOCA for the kernel that the facts name.
- name: Gather facts again after a change of kernel
  ansible.builtin.setup:
    gather_subset: [network]
  when: bootstrap_role == 'os_packages' and os_kernel | default('') is truthy
