---
- name: Make the control plane's folders
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    mode: "0700"
  loop:
    - "{{ _audit_policy | dirname }}"
    - "{{ _audit_logs }}"
    - /root/.kube

- name: Write the audit policy
  ansible.builtin.copy:
    src: audit-policy.yaml
    dest: "{{ _audit_policy }}"
    mode: "0600"

- name: >-
    {{ 'Start the cluster' if bootstrap_init
       else 'Reconfigure the control plane' if bootstrap_drained else 'Join the control plane' }}
  kubeadm_node:
    node: "{{ _node }}"
    api_address: "{{ _api_address }}"
    documents: "{{ [_kubeadm.InitConfiguration] + _kubeadm_cluster_documents }}"
    init: "{{ bootstrap_init }}"
    may_restart: "{{ bootstrap_drained }}"
    join: "{{ _kubeadm.JoinConfiguration }}"
    token: "{{ bootstrap_credentials.token | default('') }}"
    files: "{{ bootstrap_credentials.files | default({}) }}"
    # The planner passes an empty receipt digest when this host joins a cluster whose configuration is older than the
    # inventory's. The host then records a placeholder, so the difference stays pending for `bootstrap upgrade`.
    config_digest: >-
      {{ _kubeadm_cluster_documents | to_json(sort_keys=true) | hash('sha256')
         if bootstrap_receipts.control_plane.digest | default(true) else 'that of the cluster' }}

- name: Let root use kubectl
  ansible.builtin.command:
    # Unlike the file module, this command keeps a kubeconfig that root already has.
    argv: [cp, --symbolic-link, --remove-destination, /etc/kubernetes/admin.conf, /root/.kube/config]
    creates: /root/.kube/config

- name: Leave a receipt
  receipt:
    role: control_plane
    stamps: "{{ bootstrap_receipts }}"
    files:
      - "{{ _audit_policy }}"
      - /etc/kubernetes/manifests/etcd.yaml
      - /etc/kubernetes/manifests/kube-apiserver.yaml
      - /etc/kubernetes/manifests/kube-controller-manager.yaml
      - /etc/kubernetes/manifests/kube-scheduler.yaml
    units: [kubelet.service]
