{{- $labels := dict "app.kubernetes.io/name" .Chart.Name "app.kubernetes.io/instance" .Release.Name | toJson }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ .Release.Name }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ .Release.Name }}}
rules: [{apiGroups: [""], resources: [nodes], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ .Release.Name }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ .Release.Name }}}
subjects: [{kind: ServiceAccount, name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-configs
data: {{ toJson .Values.config.map }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
  labels: {{ $labels }}
spec:
  selector:
    matchLabels: {{ $labels }}
  updateStrategy: {{ toJson .Values.updateStrategy }}
  template:
    metadata:
      labels: {{ $labels }}
      annotations: {{ merge (dict "checksum/config" (toJson .Values.config | sha256sum)) .Values.podAnnotations | toJson }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      runtimeClassName: {{ toJson .Values.runtimeClassName }}
      priorityClassName: {{ .Values.priorityClassName }}
      nodeSelector: {nvidia.com/gpu.present: "true"}
      tolerations: {{ toJson .Values.tolerations }}
      containers:
        - name: nvidia-device-plugin-ctr
          image: {{ .Values.image.repository }}:{{ .Values.image.tag | default (print "v" .Chart.AppVersion) }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: DEFAULT_CONFIG, value: {{ quote .Values.config.default }}}
          resources: {{ toJson .Values.resources }}
          securityContext:
            capabilities:
              # The runtime honours NVIDIA_VISIBLE_DEVICES for a container that has this.
              add: [SYS_ADMIN]
          volumeMounts:
            - {name: driver-root, mountPath: /driver-root, mountPropagation: HostToContainer}
            - {name: available-configs, mountPath: /available-configs}
      volumes:
        - {name: driver-root, hostPath: {path: /}}
        - {name: available-configs, configMap: {name: {{ .Release.Name }}-configs}}
