{{/* Every right that the chart grants is in this file. */}}

{{/* In the watched namespaces. */}}
{{- define "scalegate.rules.controller" -}}
- apiGroups: [ray.io]
  resources: [rayclusters]
  verbs: [get, list, watch{{ if not .Values.dryRun }}, patch{{ end }}]
- apiGroups: [ray.io]
  resources: [rayjobs, rayservices]
  verbs: [list, watch{{ if and .Values.onRefusal.jobsAndServices (not .Values.dryRun) }}, patch{{ end }}]
- apiGroups: [kueue.x-k8s.io]
  resources: [workloads, localqueues]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [pods, limitranges]
  verbs: [list, watch]
{{- if or (empty .Values.causes) (has "ResourceQuotaExceeded" .Values.causes) }}
- apiGroups: [""]
  resources: [resourcequotas]
  verbs: [list, watch]
{{- end }}
{{- if or (empty .Values.causes) (has "NoCapacity" .Values.causes) }}
- apiGroups: [""]
  resources: [events]
  verbs: [list, watch]
{{- end }}
{{- if not .Values.dryRun }}
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create]
{{- end }}
{{- end }}

{{/* Always cluster-wide, since these objects have no namespace. */}}
{{- define "scalegate.rules.quota" -}}
- apiGroups: [kueue.x-k8s.io]
  resources: [clusterqueues, cohorts, resourceflavors]
  verbs: [list, watch]
- apiGroups: [node.k8s.io]
  resources: [runtimeclasses]
  verbs: [list, watch]
{{- if or (empty .Values.causes) (has "NoCapacity" .Values.causes) }}
- apiGroups: [""]
  resources: [nodes]
  verbs: [list, watch]
{{- end }}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [rayclusters.ray.io]
  verbs: [get]
{{- end }}

{{/* In the release's namespace. RBAC cannot limit `create` to a name. */}}
{{- define "scalegate.rules.lease" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ include "scalegate.name" . }}]
  verbs: [get, update]
{{- end }}

{{/* In the watched namespaces, with idleActions.enabled. The name limits `create` to a server-side apply. */}}
{{- define "scalegate.rules.idle" -}}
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
{{- end }}

{{/* Cluster-wide, with injection.enabled. */}}
{{- define "scalegate.rules.webhook" -}}
- apiGroups: [""]
  resources: [namespaces]
  {{- with .Values.scope.namespaces }}
  resourceNames: {{ toJson . }}
  {{- end }}
  verbs: [get]
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [{{ include "scalegate.name" . }}]
  verbs: [get{{ if not .Values.injection.certManager.enabled }}, patch{{ end }}]
{{- end }}

{{/* In the watched namespaces, with injection.enabled. The name limits `create` to a server-side apply. */}}
{{- define "scalegate.rules.delivery" -}}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [scalegate-injected]
  verbs: [get, create, patch]
{{- end }}

{{/* In the release's namespace, with injection.enabled and without cert-manager. */}}
{{- define "scalegate.rules.tls" -}}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ include "scalegate.name" . }}-tls]
  verbs: [get, create, patch]
{{- end }}

{{/* In the watched namespaces, for the uninstall hook's own account and only while it runs. */}}
{{- define "scalegate.rules.release" -}}
- apiGroups: [ray.io]
  resources: [rayclusters]
  verbs: [get, list, patch]
{{- end }}

{{/* Cluster-wide, with namespaceDefaults.enabled or injection.enabled. */}}
{{- define "scalegate.rules.defaults" -}}
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list, watch]
{{- end }}
