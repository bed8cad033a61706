---
- name: Leave kubelet flags from before
  hosts: all
  gather_facts: false
  tasks:
    - name: Write the flags
      ansible.builtin.copy:
        content: KUBELET_EXTRA_ARGS=--v=4
        dest: /etc/default/kubelet
        mode: "0644"
