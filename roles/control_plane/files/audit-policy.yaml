---
# Managed by bootstrap. Records who did what, and never a request's body, which may hold a secret.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: None
    nonResourceURLs: [/healthz*, /livez*, /readyz*, /version]
  - level: None
    resources:
      - group: coordination.k8s.io
        resources: [leases]
      - group: ""
        resources: [events]
      - group: events.k8s.io
  - level: Metadata
    resources:
      - group: ""
        resources: [secrets, pods/exec, pods/attach, pods/portforward]
  - level: None
    verbs: [get, list, watch]
  - level: Metadata
