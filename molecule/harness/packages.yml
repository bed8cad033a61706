---
- name: Bring the hosts to where kubeadm can run
  hosts: all
  vars_files: [vars/cluster.yml]
  tasks:
    - name: Look for the last role's receipt
      ansible.builtin.stat:
        path: /var/lib/bootstrap/receipts/kubernetes_packages.json
      register: receipt

    - name: Run the roles
      ansible.builtin.include_role:
        name: "{{ role }}"
      loop: [host_prepare, containerd, kubernetes_packages]
      loop_control:
        loop_var: role
      when: not receipt.stat.exists
