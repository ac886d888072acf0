{{- range .Values.extension.namespaces }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  # The name holds no version: a new zip must not change any RayCluster's spec.
  name: scalegate-autoscaler
  namespace: {{ quote . }}
  labels:
    {{- include "scalegate.labels" $ | nindent 4 }}
    app.kubernetes.io/component: autoscaler
binaryData:
  scalegate.zip: {{ $.Files.Get "extension/scalegate.zip" | required "the chart lacks extension/scalegate.zip; run `make manifests`" | b64enc }}
{{- end }}
