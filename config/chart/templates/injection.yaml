{{- if include "scalegate.injects" . }}
{{- $name := include "scalegate.name" . }}
{{- $certManager := .Values.injection.certManager.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "scalegate.metadata" (dict "root" . "suffix" "-webhook") | nindent 2 }}
spec:
  selector:
    {{- include "scalegate.selector" . | nindent 4 }}
  ports:
    - name: webhook
      port: 443
      targetPort: webhook
---
{{- /*
The controller or cert-manager fills in caBundle. The Secret and the ConfigMaps that the controller creates
name this object as their owner, so they go when it does.
*/}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels:
    {{- include "scalegate.labels" . | nindent 4 }}
    app.kubernetes.io/component: webhook
  {{- if $certManager }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }}-webhook
  {{- end }}
webhooks:
  {{- range $webhook := list "heads" "ray-objects" }}
  - name: {{ $webhook }}.scalegate.dev
    rules:
      - operations: [CREATE]
        apiVersions: [v1]
        {{- if eq $webhook "heads" }}
        apiGroups: [""]
        resources: [pods]
    objectSelector:
      matchLabels:
        ray.io/node-type: head
        {{- else }}
        apiGroups: [ray.io]
        resources: [rayclusters, rayjobs, rayservices]
        {{- end }}
    namespaceSelector:
      matchLabels:
        scalegate.dev/enabled: "true"
      {{- with $.Values.scope.namespaces }}
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: In
          values: {{ toJson . }}
      {{- end }}
    clientConfig:
      service:
        name: {{ $name }}-webhook
        namespace: {{ $.Release.Namespace | quote }}
        path: /inject
    admissionReviewVersions: [v1]
    # With the controller down or hung, a cluster starts with Ray's stock autoscaler.
    failurePolicy: Ignore
    timeoutSeconds: 2
    reinvocationPolicy: Never
    sideEffects: NoneOnDryRun
  {{- end }}
{{- if $certManager }}
{{- $issuer := .Values.injection.certManager.issuerRef }}
{{- if not $issuer }}
{{- /* A CA that outlives the serving certificates, so that a renewal leaves caBundle as it is. */}}
{{- $issuer = dict "name" (printf "%s-ca" $name) }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "scalegate.metadata" (dict "root" . "suffix" "-self") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "scalegate.metadata" (dict "root" . "suffix" "-ca") | nindent 2 }}
spec:
  isCA: true
  commonName: {{ $name }}-ca
  duration: 87600h
  secretName: {{ $name }}-ca
  issuerRef:
    name: {{ $name }}-self
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "scalegate.metadata" (dict "root" . "suffix" "-ca") | nindent 2 }}
spec:
  ca:
    secretName: {{ $name }}-ca
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "scalegate.metadata" (dict "root" . "suffix" "-webhook") | nindent 2 }}
spec:
  dnsNames:
    - {{ $name }}-webhook.{{ .Release.Namespace }}.svc
  secretName: {{ $name }}-webhook
  issuerRef:
    {{- toYaml $issuer | nindent 4 }}
{{- end }}
{{- end }}
