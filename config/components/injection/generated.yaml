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
kind: ClusterRole
metadata:
  name: scalegate-delivery
  labels:
    app.kubernetes.io/name: scalegate
    app.kubernetes.io/instance: "scalegate"
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [scalegate-injected]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: scalegate-webhook
  labels:
    app.kubernetes.io/name: scalegate
    app.kubernetes.io/instance: "scalegate"
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [scalegate]
    verbs: [get, patch]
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: scalegate-delivery
  labels:
    app.kubernetes.io/name: scalegate
    app.kubernetes.io/instance: "scalegate"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: scalegate-delivery
subjects:
  - kind: ServiceAccount
    name: "scalegate"
    namespace: "scalegate-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: scalegate-webhook
  labels:
    app.kubernetes.io/name: scalegate
    app.kubernetes.io/instance: "scalegate"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: scalegate-webhook
subjects:
  - kind: ServiceAccount
    name: "scalegate"
    namespace: "scalegate-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: scalegate-tls
  namespace: "scalegate-system"
  labels:
    app.kubernetes.io/name: scalegate
    app.kubernetes.io/instance: "scalegate"
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [scalegate-tls]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: scalegate-tls
  namespace: "scalegate-system"
  labels:
    app.kubernetes.io/name: scalegate
    app.kubernetes.io/instance: "scalegate"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: scalegate-tls
subjects:
  - kind: ServiceAccount
    name: "scalegate"
    namespace: "scalegate-system"
---
apiVersion: v1
kind: Service
metadata:
  name: scalegate-webhook
  namespace: "scalegate-system"
  labels:
    app.kubernetes.io/instance: scalegate
    app.kubernetes.io/name: scalegate
spec:
  selector:
    app.kubernetes.io/name: scalegate
    app.kubernetes.io/instance: "scalegate"
    app.kubernetes.io/component: controller
  ports:
    - name: webhook
      port: 443
      targetPort: webhook
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: scalegate
  labels:
    app.kubernetes.io/name: scalegate
    app.kubernetes.io/instance: "scalegate"
    app.kubernetes.io/component: webhook
webhooks:
  - name: heads.scalegate.dev
    rules:
      - operations: [CREATE]
        apiVersions: [v1]
        apiGroups: [""]
        resources: [pods]
    objectSelector:
      matchLabels:
        ray.io/node-type: head
    namespaceSelector:
      matchLabels:
        scalegate.dev/enabled: "true"
    clientConfig:
      service:
        name: scalegate-webhook
        namespace: "scalegate-system"
        path: /inject
    admissionReviewVersions: [v1]
    # With the controller down or hung, a cluster starts with Ray's stock autoscaler.
    failurePolicy: Ignore
    timeoutSeconds: 2
    reinvocationPolicy: Never
    sideEffects: NoneOnDryRun
  - name: ray-objects.scalegate.dev
    rules:
      - operations: [CREATE]
        apiVersions: [v1]
        apiGroups: [ray.io]
        resources: [rayclusters, rayjobs, rayservices]
    namespaceSelector:
      matchLabels:
        scalegate.dev/enabled: "true"
    clientConfig:
      service:
        name: scalegate-webhook
        namespace: "scalegate-system"
        path: /inject
    admissionReviewVersions: [v1]
    # With the controller down or hung, a cluster starts with Ray's stock autoscaler.
    failurePolicy: Ignore
    timeoutSeconds: 2
    reinvocationPolicy: Never
    sideEffects: NoneOnDryRun
