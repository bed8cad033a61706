---
_kubernetes_minor: "{{ kubernetes_version.split('.')[:2] | join('.') }}"
_api_address: >-
  {{ api_vip ~ ':' ~ api_vip_port if api_vip
     else api_endpoint if ':' in api_endpoint
     else (api_endpoint or bootstrap_lone_control_plane) ~ ':6443' }}
_proxy:
  http_proxy: "{{ http_proxy }}"
  https_proxy: "{{ https_proxy }}"
  no_proxy: >-
    {{ (['localhost', '127.0.0.1', '.svc', '.cluster.local', pod_subnet, service_subnet, bootstrap_host_subnet,
         _api_address.split(':')[0]] + no_proxy) | unique | join(',') }}
_node:
  name: "{{ node_name }}"
  address: "{{ ip }}"
  containerd_data_dir: "{{ containerd_data_dir }}"
  kubelet_data_dir: "{{ kubelet_data_dir }}"
  etcd_data_dir: "{{ etcd_data_dir }}"
_node_registration:
  name: "{{ node_name }}"
  criSocket: unix:///run/containerd/containerd.sock
  ignorePreflightErrors: "{{ kubeadm_ignore_preflight_errors }}"
  # This taint keeps pods off a new node until the bootstrap command has verified it. Plain Ansible sets no taint.
  taints: "{{ [{'key': 'bootstrap/unverified', 'effect': 'NoSchedule'}] if bootstrap_receipts else [] }}"
_join_configuration:
  apiVersion: kubeadm.k8s.io/v1beta4
  kind: JoinConfiguration
  nodeRegistration: "{{ _node_registration }}"
