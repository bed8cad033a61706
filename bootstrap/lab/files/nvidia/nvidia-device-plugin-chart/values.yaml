# A mock of NVIDIA's chart, with its name and keys. Those from securityContext on have no effect here.
---
image:
  repository: nvcr.io/nvidia/k8s-device-plugin
  tag: ""
config:
  map: {}
  default: ""
runtimeClassName: null
priorityClassName: system-node-critical
updateStrategy:
  type: RollingUpdate
podAnnotations: {}
resources: {}
tolerations: []
securityContext: {}
deviceListStrategy: null
gfd:
  enabled: false
nfd: {}
