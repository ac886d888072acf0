# Written by `make manifests` from config/chart. Do not edit.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: scalegate-defaults
  labels:
    app.kubernetes.io/name: scalegate
    app.kubernetes.io/instance: "scalegate"
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: scalegate-defaults
  labels:
    app.kubernetes.io/name: scalegate
    app.kubernetes.io/instance: "scalegate"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: scalegate-defaults
subjects:
  - kind: ServiceAccount
    name: "scalegate"
    namespace: "scalegate-system"
