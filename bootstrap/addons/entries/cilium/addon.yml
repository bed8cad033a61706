---
when: facts.cni == "cilium"
namespace: kube-system
chart: cilium
repository: https://helm.cilium.io
version: 1.20.0
pod_network: true
restarts_in_drain: "true"
harmless_values: [operator.replicas, operator.tolerations]
fixed_values: [updateStrategy, envoy.updateStrategy, rollOutCiliumPods]
foreign_images: [cilium/cilium]
timeout: 900
not_removable: A live cluster keeps its pod network; `bootstrap reset` tears the cluster down.
