{{- /* Stands in for the storage charts. The controllers of Rook and of NFS use Recreate, and Rook ties a disk's pod to its node. */}}
{{- range $name := list "controller" "disk" }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ $name }}}
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: {{ $name }}}
  template:
    metadata:
      labels: {app: {{ $name }}}
      annotations: {version: {{ quote $.Chart.Version }}}
    spec:
      terminationGracePeriodSeconds: 1
      tolerations: {{ toJson $.Values.controller.tolerations }}
      {{- if eq $name "disk" }}
      nodeSelector: {kubernetes.io/hostname: w1}
      {{- end }}
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [w1]}]
      containers: [{name: main, image: "registry.k8s.io/busybox:lab", command: [sleep, "86400"]}]
{{- end }}
