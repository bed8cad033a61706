---
kubernetes_apt_repository: https://pkgs.k8s.io
kubernetes_apt_key_fingerprints: [DE15B14486CD377B9E876E1A234654DA9A296436]
kubelet_cpu_manager_policy: none
kubelet_topology_manager_policy: none
kubelet_topology_manager_scope: container
bootstrap_adopted_kubelet_flags: ""
