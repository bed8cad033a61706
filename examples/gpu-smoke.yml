---
# Adds two vectors on one GPU. `kubectl logs gpu-smoke` ends with "Test PASSED" and "Done".
apiVersion: v1
kind: Pod
metadata:
  name: gpu-smoke
spec:
  restartPolicy: Never
  runtimeClassName: nvidia
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  containers:
    - name: vectoradd
      image: nvcr.io/nvidia/k8s/cuda-sample:vectoradd-cuda12.5.0
      resources:
        limits: {nvidia.com/gpu: 1, cpu: "1", memory: 1Gi}
