{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "scalegate.serviceAccount" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "scalegate.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- if .Values.rbac.create }}
{{- $grants := dict "controller" .Values.scope.namespaces "quota" list }}
{{- if .Values.leaderElection.enabled }}
{{- $_ := set $grants "lease" (list .Release.Namespace) }}
{{- end }}
{{- if and .Values.idleActions.enabled (not .Values.dryRun) }}
{{- $_ := set $grants "idle" .Values.scope.namespaces }}
{{- end }}
{{- if or .Values.namespaceDefaults.enabled .Values.injection.enabled }}
{{- $_ := set $grants "defaults" list }}
{{- end }}
{{- if include "scalegate.injects" . }}
{{- $_ := set $grants "webhook" list }}
{{- $_ := set $grants "delivery" .Values.scope.namespaces }}
{{- if not .Values.injection.certManager.enabled }}
{{- $_ := set $grants "tls" (list .Release.Namespace) }}
{{- end }}
{{- end }}
{{- range $suffix, $namespaces := $grants }}
{{- $rules := include (printf "scalegate.rules.%s" $suffix) $ }}
{{- include "scalegate.grant" (dict "root" $ "suffix" $suffix "namespaces" $namespaces "rules" $rules) }}
{{- end }}
{{- end }}
