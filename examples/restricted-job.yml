---
# A GPU job that meets the restricted Pod Security level, and gives way to any other pod.
apiVersion: batch/v1
kind: Job
metadata:
  name: restricted-gpu-job
spec:
  backoffLimit: 2
  # Being preempted or drained is not a failure.
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
  template:
    spec:
      restartPolicy: Never
      runtimeClassName: nvidia
      priorityClassName: gpu-low-priority
      automountServiceAccountToken: false
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: vectoradd
          image: nvcr.io/nvidia/k8s/cuda-sample:vectoradd-cuda12.5.0
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            limits: {nvidia.com/gpu: 1, cpu: "1", memory: 1Gi}
