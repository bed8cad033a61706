---
_kubernetes_repository: "{{ kubernetes_apt_repository.rstrip('/') }}/core:/stable:/v{{ _kubernetes_minor }}/deb/"
_kubelet_config_files:
  kubelet.env.j2: /etc/default/kubelet
  kubelet-config.j2: /etc/kubernetes/kubelet.conf.d/50-bootstrap.conf
  drop-in.conf.j2: /etc/systemd/system/kubelet.service.d/20-bootstrap.conf

_kubelet_reserves_cpus: >-
  {{ 'reservedSystemCPUs' in kubelet_config or 'cpu' in kubelet_config.get('kubeReserved', {})
     or 'cpu' in kubelet_config.get('systemReserved', {}) }}
# Only settings that differ from the kubelet's defaults are written. One CPU is reserved if the site reserves none,
# because the kubelet does not start with the static CPU policy and no reserved CPU.
_kubelet_policies:
  - "{{ {} if kubelet_cpu_manager_policy == 'none' else {'cpuManagerPolicy': kubelet_cpu_manager_policy} }}"
  - "{{ {} if kubelet_cpu_manager_policy == 'none' or _kubelet_reserves_cpus else {'systemReserved': {'cpu': '1'}} }}"
  - "{{ {} if kubelet_topology_manager_policy == 'none' else {'topologyManagerPolicy': kubelet_topology_manager_policy} }}"
  - "{{ {} if kubelet_topology_manager_scope == 'container' else {'topologyManagerScope': kubelet_topology_manager_scope} }}"
_kubelet_resolver_is_set: >-
  {{ 'resolvConf' in kubelet_config or 'resolvConf' in kubeadm_patches.get('KubeletConfiguration', {}) }}
_kubelet_config: >-
  {{ _kubelet_policies | combine(kubernetes_packages_resolver.fields | default({}), kubelet_config, recursive=true) }}
