---
- name: Converge
  hosts: workers
  vars_files: [../harness/vars/cluster.yml]
  vars:
    bootstrap_credentials:
      token: "{{ issued.stdout_lines[0] }}"
      files: {ca.crt: "{{ issued.stdout_lines[1:] | join('\n') }}"}
  pre_tasks:
    - name: Get a token and the CA's certificate
      ansible.builtin.shell: kubeadm token create --ttl 5m && cat /etc/kubernetes/pki/ca.crt
      delegate_to: cp1
      register: issued
      changed_when: false
      no_log: true
  roles: [node_join]
