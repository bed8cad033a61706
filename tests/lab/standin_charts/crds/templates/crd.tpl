apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: standins.example.test}
spec:
  group: example.test
  scope: Cluster
  names: {kind: StandIn, plural: standins}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
