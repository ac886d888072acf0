{{- /*
Runs after the delete, not before: a live controller would put its gates back. By now its rights are gone,
so a pod that is still shutting down cannot write, and the hook brings an account of its own.
A dry run made no marks. Any in its scope are another install's, so it has no hook.
*/}}
{{- define "scalegate.hook" -}}
helm.sh/hook: post-delete
helm.sh/hook-weight: {{ quote . }}
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- if not .Values.dryRun }}
{{- $account := printf "%s-release" (include "scalegate.name" .) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "scalegate.metadata" (dict "root" . "suffix" "-release") | nindent 2 }}
  annotations:
    {{- include "scalegate.hook" 0 | nindent 4 }}
{{- if .Values.rbac.create }}
{{- include "scalegate.grant" (dict
  "root" .
  "suffix" "release"
  "account" $account
  "namespaces" .Values.scope.namespaces
  "rules" (include "scalegate.rules.release" .)
  "annotations" (include "scalegate.hook" 0)
) }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "scalegate.metadata" (dict "root" . "suffix" "-release") | nindent 2 }}
  annotations:
    {{- include "scalegate.hook" 1 | nindent 4 }}
spec:
  backoffLimit: 3
  template:
    metadata:
      labels:
        {{- $labels := set (include "scalegate.identity" . | fromYaml) "app.kubernetes.io/component" "release" }}
        {{- merge $labels .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $account }}
      {{- include "scalegate.podSpec" . | nindent 6 }}
      {{- with .Values.affinity.nodeAffinity }}
      affinity:
        nodeAffinity:
          {{- toYaml . | nindent 10 }}
      {{- end }}
      containers:
        - name: release
          {{- include "scalegate.container" . | nindent 10 }}
          args:
            - release
            {{- with include "scalegate.scopeArgs" . }}{{ trim . | nindent 12 }}{{ end }}
{{- end }}
