---
- name: Verify
  hosts: control_plane
  vars_files: [../harness/vars/cluster.yml]
  tasks:
    - name: Root can write a secret, reaching the API by its extra name
      ansible.builtin.command: >-
        kubectl --tls-server-name api.example.test create secret generic probe --from-literal k=in-the-clear
      changed_when: true

    - name: The secret is encrypted in etcd
      ansible.builtin.command: >-
        kubectl -n kube-system exec etcd-cp1 -- etcdctl --cacert /etc/kubernetes/pki/etcd/ca.crt
        --cert /etc/kubernetes/pki/etcd/healthcheck-client.crt --key /etc/kubernetes/pki/etcd/healthcheck-client.key
        get /registry/secrets/default/probe --write-out fields
      register: stored
      changed_when: false
      until: stored.rc == 0
      retries: 30
      delay: 1
      failed_when: "'k8s:enc:secretbox' not in stored.stdout or 'in-the-clear' in stored.stdout"

    - name: The audit log has the write, and not the value
      ansible.builtin.command: grep '"name":"probe"' /var/log/kubernetes/audit/audit.log
      register: audited
      changed_when: false
      failed_when: "'create' not in audited.stdout or ('in-the-clear' | b64encode) in audited.stdout"

    - name: Settings that would restart the control plane are refused
      ansible.builtin.include_tasks: ../harness/tasks/refusal.yml
      vars:
        refused_role: control_plane
        refusal: changing them restarts it
        audit_log_days: 7

    - name: The API server still runs with the old ones
      ansible.builtin.command: pgrep --full audit-log-maxage=30
      changed_when: false
