---
- name: Join the cluster
  kubeadm_node:
    node: "{{ _node }}"
    api_address: "{{ _api_address }}"
    join: >-
      {{ _join_configuration | combine(kubeadm_patches.JoinConfiguration | default({}), recursive=true, list_merge='append')
         | dict2items | rejectattr('key', 'eq', 'controlPlane') | items2dict }}
    token: "{{ bootstrap_credentials.token | default('') }}"
    files: "{{ bootstrap_credentials.files | default({}) }}"

- name: Leave a receipt
  receipt:
    role: node_join
    stamps: "{{ bootstrap_receipts }}"
    units: [kubelet.service]
