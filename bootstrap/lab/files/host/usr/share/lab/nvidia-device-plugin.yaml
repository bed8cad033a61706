# The mock plugin without Helm, as a site with gpu_plugin=none would install its own.
---
apiVersion: v1
kind: Namespace
metadata:
  name: nvidia-device-plugin
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nvidia-device-plugin
  namespace: nvidia-device-plugin
  labels: &labels
    app.kubernetes.io/name: nvidia-device-plugin
    app.kubernetes.io/instance: nvidia-device-plugin
spec:
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      runtimeClassName: nvidia
      priorityClassName: system-node-critical
      nodeSelector:
        nvidia.com/gpu.present: "true"
      tolerations:
        - {key: bootstrap/hardware-missing, operator: Exists}
        - {key: nvidia.com/gpu, operator: Exists}
      containers:
        - name: nvidia-device-plugin-ctr
          image: nvcr.io/nvidia/k8s-device-plugin:v0.20.0
          securityContext:
            capabilities:
              # The runtime honours NVIDIA_VISIBLE_DEVICES for a container that has this.
              add: [SYS_ADMIN]
          volumeMounts:
            - {name: driver-root, mountPath: /driver-root, mountPropagation: HostToContainer}
      volumes:
        - {name: driver-root, hostPath: {path: /}}
