# Written by `make manifests` from config/chart. Do not edit.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "scalegate"
  namespace: "scalegate-system"
  labels:
    app.kubernetes.io/name: scalegate
    app.kubernetes.io/instance: "scalegate"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: scalegate-controller
  labels:
    app.kubernetes.io/name: scalegate
    app.kubernetes.io/instance: "scalegate"
rules:
  - apiGroups: [ray.io]
    resources: [rayclusters]
    verbs: [get, list, watch, patch]
  - apiGroups: [ray.io]
    resources: [rayjobs, rayservices]
    verbs: [list, watch, patch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads, localqueues]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods, limitranges]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: scalegate-quota
  labels:
    app.kubernetes.io/name: scalegate
    app.kubernetes.io/instance: "scalegate"
rules:
  - apiGroups: [kueue.x-k8s.io]
    resources: [clusterqueues, cohorts, resourceflavors]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [rayclusters.ray.io]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: scalegate-controller
  labels:
    app.kubernetes.io/name: scalegate
    app.kubernetes.io/instance: "scalegate"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: scalegate-controller
subjects:
  - kind: ServiceAccount
    name: "scalegate"
    namespace: "scalegate-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: scalegate-quota
  labels:
    app.kubernetes.io/name: scalegate
    app.kubernetes.io/instance: "scalegate"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: scalegate-quota
subjects:
  - kind: ServiceAccount
    name: "scalegate"
    namespace: "scalegate-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: scalegate-lease
  namespace: "scalegate-system"
  labels:
    app.kubernetes.io/name: scalegate
    app.kubernetes.io/instance: "scalegate"
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [scalegate]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: scalegate-lease
  namespace: "scalegate-system"
  labels:
    app.kubernetes.io/name: scalegate
    app.kubernetes.io/instance: "scalegate"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: scalegate-lease
subjects:
  - kind: ServiceAccount
    name: "scalegate"
    namespace: "scalegate-system"
