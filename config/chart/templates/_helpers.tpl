{{/* Helm caps a release's name at 53 characters, which leaves room for our suffixes. */}}
{{- define "scalegate.name" -}}
{{- if contains "scalegate" .Release.Name -}}
{{ .Release.Name }}
{{- else -}}
{{ printf "scalegate-%s" .Release.Name | trunc 53 | trimSuffix "-" }}
{{- end -}}
{{- end }}

{{- define "scalegate.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "scalegate.name" .) }}
{{- end }}

{{/* Not empty when the webhook is on. A dry run changes no pod. */}}
{{- define "scalegate.injects" -}}
{{ if and .Values.injection.enabled (not .Values.dryRun) }}true{{ end }}
{{- end }}

{{- define "scalegate.identity" -}}
app.kubernetes.io/name: scalegate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "scalegate.selector" -}}
{{ include "scalegate.identity" . }}
app.kubernetes.io/component: controller
{{- end }}

{{- define "scalegate.labels" -}}
{{ include "scalegate.identity" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The metadata of an object in the release's namespace. Takes root, and optionally suffix and labels. */}}
{{- define "scalegate.metadata" -}}
name: {{ include "scalegate.name" .root }}{{ .suffix }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- merge (include "scalegate.labels" .root | fromYaml) (.labels | default dict) | toYaml | nindent 2 }}
{{- end }}

{{/* `run` and `release` must cover the same clusters. */}}
{{- define "scalegate.scopeArgs" -}}
{{- range .Values.scope.namespaces }}
- --namespace={{ . }}
{{- end }}
{{- with .Values.scope.selector }}
- {{ printf "--selector=%s" . | quote }}
{{- end }}
{{- end }}

{{/* What the controller's pod and the uninstall hook's have in common. */}}
{{- define "scalegate.podSpec" -}}
# Service links would set SCALEGATE_* variables, which are also how flags are read.
enableServiceLinks: false
{{- $fields := pick .Values "imagePullSecrets" "nodeSelector" "priorityClassName" "tolerations" }}
{{- range $field, $value := set $fields "securityContext" .Values.podSecurityContext }}
{{- with $value }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{- define "scalegate.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
command: [scalegate]
resources:
  {{- toYaml .Values.resources | nindent 2 }}
securityContext:
  {{- toYaml .Values.securityContext | nindent 2 }}
{{- end }}

{{/*
A role and its binding in each of the namespaces, or cluster-wide if there are none.
Takes root, suffix, namespaces, rules (YAML), and optionally account and annotations (YAML).
*/}}
{{- define "scalegate.grant" -}}
{{- $name := printf "%s-%s" (include "scalegate.name" .root) .suffix }}
{{- range $namespace := .namespaces | default (list "") }}
{{- $role := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- range $kind := list $role (printf "%sBinding" $role) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "scalegate.labels" $.root | nindent 4 }}
  {{- with $.annotations }}
  annotations:
    {{- . | nindent 4 }}
  {{- end }}
{{- if eq $kind $role }}
rules:
  {{- $.rules | nindent 2 }}
{{- else }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $role }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $.account | default (include "scalegate.serviceAccount" $.root) | quote }}
    namespace: {{ $.root.Release.Namespace | quote }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
