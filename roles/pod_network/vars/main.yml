---
_pod_routes_program: /usr/local/sbin/bootstrap-pod-routes
_pod_routes_unit: /etc/systemd/system/bootstrap-pod-routes.service
_pod_routes_objects:
  /apis/rbac.authorization.k8s.io/v1/clusterroles/bootstrap-pod-routes:
    apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata: {name: bootstrap-pod-routes}
    rules:
      - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  /apis/rbac.authorization.k8s.io/v1/clusterrolebindings/bootstrap-pod-routes:
    apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata: {name: bootstrap-pod-routes}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bootstrap-pod-routes}
    subjects:
      - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
