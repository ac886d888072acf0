image:
  # No image is published. Build one with `make docker-build IMG=...` and push it to your registry.
  repository: scalegate
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

scope:
  # The namespaces to watch, each with a Role of its own. Empty means all, with a ClusterRole.
  namespaces: []
  # A label selector for RayClusters, such as "team=search". Empty means all.
  selector: ""

# Decide, log and count, with no right to write to a RayCluster.
dryRun: false

# The reasons that may gate a group. Each gets only the rights that it needs. Empty means all five, but the last
# three only for clusters whose groups have different priorities. Those that you list hold for every cluster.
# [QuotaExceeded, KueueDisagrees, NoCapacity, ResourceQuotaExceeded, AdmissionCheckFailed]
causes: []
# How long admitted pods may have no node before their group is gated.
unschedulableAfter: 2m
# The longest wait for a node that a node autoscaler says is coming.
nodeWait: 15m
# How long an admission check may be pending before its group is gated.
admissionCheckAfter: 10m

onRefusal:
  # Grant the right to patch RayJobs and RayServices. Only those that ask for on-refusal: fall-back are patched.
  jobsAndServices: true

idleActions:
  # Let the controller delete or suspend the idle clusters that have a threshold, and grant it the rights.
  enabled: false

namespaceDefaults:
  # Grant the right to watch Namespaces, so that settings on them reach their clusters. Injection does so too.
  enabled: false

injection:
  # Serve a webhook that gives the extension to Ray clusters in namespaces labelled scalegate.dev/enabled=true.
  enabled: false
  certManager:
    # Take the webhook's certificate from cert-manager. Otherwise the controller makes and renews its own.
    enabled: false
    # Your issuer, such as {kind: ClusterIssuer, name: internal}. Empty means a CA that the chart sets up.
    issuerRef: {}

extension:
  # The namespaces that get the autoscaler extension's ConfigMap. They must exist.
  namespaces: []

# The text of Kueue's Configuration (use --set-file), for its excluded resource prefixes and transformations.
kueueConfig: ""

# More flags for `scalegate run`, such as ["--idle-grace=2m"].
extraArgs: []
logLevel: info
logFormat: json

replicas: 2
leaderElection:
  # Without the Lease, replicas must be 1.
  enabled: true
  leaseDuration: 15s
podDisruptionBudget:
  enabled: true

rbac:
  create: true
serviceAccount:
  create: true
  # Empty means the release's name.
  name: ""
  annotations: {}

# Each of the three takes the labels by which your Prometheus or Grafana finds it.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

resources:
  requests:
    cpu: 100m
    memory: 256Mi
  limits:
    memory: 512Mi
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
# Empty means that the replicas prefer different nodes.
affinity: {}
