# Written by `make manifests` from config/chart. Do not edit.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: scalegate-idle
  labels:
    app.kubernetes.io/name: scalegate
    app.kubernetes.io/instance: "scalegate"
rules:
  - apiGroups: [ray.io]
    resources: [rayclusters]
    verbs: [delete]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [scalegate-ended]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: scalegate-idle
  labels:
    app.kubernetes.io/name: scalegate
    app.kubernetes.io/instance: "scalegate"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: scalegate-idle
subjects:
  - kind: ServiceAccount
    name: "scalegate"
    namespace: "scalegate-system"
