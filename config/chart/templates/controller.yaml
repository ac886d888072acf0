{{- if and (gt (int .Values.replicas) 1) (not .Values.leaderElection.enabled) }}
{{- fail "without the Lease every replica would write; set replicas=1 or leaderElection.enabled=true" }}
{{- end }}
{{- range .Values.extraArgs }}
{{- /* The rights and the uninstall hook follow these, so they must come from their values. */}}
{{- if regexMatch "^(-n|-l|--namespace|--selector|--dry-run|--leader-elect|--leader-elect-name(space)?|--webhook-(name|url|bind-address|cert-dir))(=|$)" . }}
{{- fail (printf "extraArgs has %s; use the values scope, dryRun, leaderElection and injection instead" .) }}
{{- end }}
{{- if regexMatch "^--causes(=|$)" . }}
{{- fail (printf "extraArgs has %s; use the value causes instead, which the rights follow" .) }}
{{- end }}
{{- end }}
{{- $injects := include "scalegate.injects" . }}
{{- $certManager := and $injects .Values.injection.certManager.enabled }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "scalegate.metadata" (dict "root" .) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if .Values.leaderElection.enabled }}
    type: RollingUpdate
    # Spelled out so that Helm owns the field, and removes it on a change to Recreate.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- else }}
    type: Recreate
    {{- end }}
  selector:
    matchLabels:
      {{- include "scalegate.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "scalegate.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- $annotations := deepCopy .Values.podAnnotations }}
      {{- with .Values.kueueConfig }}
      {{- $_ := set $annotations "checksum/kueue-config" (sha256sum .) }}
      {{- end }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "scalegate.serviceAccount" . | quote }}
      {{- include "scalegate.podSpec" . | nindent 6 }}
      affinity:
        {{- with .Values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "scalegate.selector" . | nindent 20 }}
        {{- end }}
      containers:
        - name: controller
          {{- include "scalegate.container" . | nindent 10 }}
          args:
            - run
            - --health-probe-bind-address=:8081
            - --metrics-bind-address=:8080
            - --log-level={{ .Values.logLevel }}
            - --log-format={{ .Values.logFormat }}
            {{- if .Values.leaderElection.enabled }}
            - --leader-elect
            - --leader-elect-name={{ include "scalegate.name" . }}
            - --leader-elect-lease-duration={{ .Values.leaderElection.leaseDuration }}
            {{- end }}
            {{- if .Values.dryRun }}
            - --dry-run
            {{- else }}
            - {{ ternary "--idle-actions" "--no-idle-actions" .Values.idleActions.enabled }}
            {{- end }}
            {{- if .Values.kueueConfig }}
            - --kueue-config=/etc/scalegate/kueue.yaml
            {{- end }}
            {{- if $injects }}
            - --webhook-name={{ include "scalegate.name" . }}
            {{- end }}
            {{- if $certManager }}
            - --webhook-cert-dir=/etc/scalegate-webhook
            {{- end }}
            {{- with .Values.causes }}
            - --causes={{ join "," . }}
            {{- end }}
            {{- range $name, $duration := pick .Values "unschedulableAfter" "nodeWait" "admissionCheckAfter" }}
            {{- with $duration }}
            - --{{ kebabcase $name }}={{ . }}
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
            {{- with include "scalegate.scopeArgs" . }}{{ trim . | nindent 12 }}{{ end }}
          ports:
            - name: metrics
              containerPort: 8080
            - name: health
              containerPort: 8081
          {{- if $injects }}
            - name: webhook
              containerPort: 9443
          lifecycle:
            # Goes on serving until the Service has dropped the pod.
            preStop:
              exec: {command: [sleep, "5"]}
          {{- end }}
          # A first sync keeps the event loop busy, hence the long timeouts.
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
      {{- if or .Values.kueueConfig $certManager }}
          volumeMounts:
            {{- if .Values.kueueConfig }}
            - name: kueue-config
              mountPath: /etc/scalegate
              readOnly: true
            {{- end }}
            {{- if $certManager }}
            - name: certificate
              mountPath: /etc/scalegate-webhook
              readOnly: true
            {{- end }}
      volumes:
        {{- if .Values.kueueConfig }}
        - name: kueue-config
          configMap:
            name: {{ include "scalegate.name" . }}-kueue
        {{- end }}
        {{- if $certManager }}
        - name: certificate
          secret:
            secretName: {{ include "scalegate.name" . }}-webhook
        {{- end }}
      {{- end }}
{{- if .Values.kueueConfig }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "scalegate.metadata" (dict "root" . "suffix" "-kueue") | nindent 2 }}
data:
  kueue.yaml: {{ toJson .Values.kueueConfig }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "scalegate.metadata" (dict "root" .) | nindent 2 }}
spec:
  clusterIP: None
  # A replica that is not ready is the one whose metrics are needed.
  publishNotReadyAddresses: true
  selector:
    {{- include "scalegate.selector" . | nindent 4 }}
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics
{{- if and .Values.podDisruptionBudget.enabled (gt (int .Values.replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "scalegate.metadata" (dict "root" .) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "scalegate.selector" . | nindent 6 }}
{{- end }}
