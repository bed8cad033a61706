---
when: facts.cni == "calico"
namespace: tigera-operator
chart: tigera-operator
crds_chart: crd.projectcalico.org.v1
repository: https://docs.tigera.io/calico/charts
version: v3.32.1
# Calico's operator rejects the OnDelete strategy for calico-node, so a change restarts those pods node by node.
pod_network: true
harmless_values:
  - tolerations
  - installation.controlPlaneReplicas
  - installation.controlPlaneTolerations
  - installation.typhaDeployment
tested_kubernetes: {"3.32": ["1.34", "1.36"]}
operands: [calico-system]
expects: [DaemonSet calico-system/calico-node]
foreign_images: [calico/node, calico-node]
timeout: 900
not_removable: A live cluster keeps its pod network; `bootstrap reset` tears the cluster down.
