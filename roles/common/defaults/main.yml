---
node_name: "{{ inventory_hostname | lower }}"
ip: "{{ ansible_facts.default_ipv4.address }}"
cluster_name: kubernetes
api_vip: ""
api_vip_port: 8443
api_endpoint: ""
pod_subnet: 10.244.0.0/16
service_subnet: 10.96.0.0/12
cni: auto
image_repository: registry.k8s.io
http_proxy: ""
https_proxy: ""
no_proxy: []
dpkg_lock_timeout: 300
reboot_timeout: 1800
containerd_data_dir: /var/lib/containerd
kubelet_data_dir: /var/lib/kubelet
etcd_data_dir: /var/lib/etcd
kubelet_config: {}
kubeadm_patches: {}
kubeadm_ignore_preflight_errors: []
node_labels: {}
node_taints: []
rack: ""
firewall_allows_cluster: false
upgrade_gate_command: ""
upgrade_gate_timeout: 180

bootstrap_control_plane_addresses: ["{{ ip }}"]
bootstrap_lone_control_plane: "{{ bootstrap_control_plane_addresses[0] }}"
bootstrap_host_subnet: "{{ ansible_facts.default_ipv4.network }}/{{ ansible_facts.default_ipv4.prefix }}"
bootstrap_platform:
  os: "{{ ansible_facts.distribution | lower }}"
  codename: "{{ ansible_facts.distribution_release }}"
  arch: "{{ {'x86_64': 'amd64', 'aarch64': 'arm64'}[ansible_facts.architecture] }}"
bootstrap_credentials: {}
bootstrap_receipts: {}
