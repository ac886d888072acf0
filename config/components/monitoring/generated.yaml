# Written by `make manifests` from config/chart. Do not edit.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: scalegate
  namespace: "scalegate-system"
  labels:
    app.kubernetes.io/instance: scalegate
    app.kubernetes.io/name: scalegate
spec:
  groups:
    - name: scalegate
      rules:
        - alert: ScalegateDown
          expr: absent(up{job="scalegate"} == 1)
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: No scalegate replica can be scraped.
            description: >-
              Worker groups that Kueue refuses get no gate, so Ray waits instead of falling back.
              Check the pods of the Deployment.
        - alert: ScalegateNoLeader
          expr: sum by (namespace, job) (scalegate_leader{job="scalegate"}) == 0
          for: 2m
          labels:
            severity: warning
          annotations:
            summary: No scalegate replica holds the Lease.
            description: >-
              The replicas in {{ $labels.namespace }} run, but none of them writes gates.
              Check their logs, and their right to update the Lease.
        - alert: ScalegateViewStale
          expr: >-
            scalegate_view_age_seconds{job="scalegate"} > 120
            or scalegate_view_synced{job="scalegate"} == 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: A scalegate replica has no current view of the cluster.
            description: >-
              {{ $labels.pod }} cannot keep its watches in sync, and clears no gate until it can.
              Check its log, its rights and the API server.
        - alert: ScalegateAPIErrors
          expr: >-
            sum by (namespace, job, method, code)
            (rate(scalegate_api_errors_total{job="scalegate"}[5m])) > 0.05
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: scalegate's requests to the API server keep failing.
            description: >-
              {{ $labels.method }} requests fail with {{ $labels.code }}. The log names the objects.
        - alert: ScalegateIdleActionForbidden
          # increase() misses a series that starts above zero, which the second half catches.
          expr: |-
            sum by (namespace, job, action) (
              increase(scalegate_idle_actions_total{job="scalegate", result="forbidden"}[1h]) > 0
              or (
                scalegate_idle_actions_total{job="scalegate", result="forbidden"} > 0
                unless scalegate_idle_actions_total{job="scalegate", result="forbidden"} offset 1h
              )
            )
          labels:
            severity: warning
          annotations:
            summary: scalegate may not end an idle Ray cluster.
            description: >-
              A cluster opted in to {{ $labels.action }}, and still holds its quota.
              Set the chart's idleActions.enabled, or add the idle-actions component.
        - alert: ScalegateKueueDisagrees
          expr: >-
            sum by (namespace, job, cluster_queue)
            (scalegate_gated_groups{job="scalegate", reason="KueueDisagrees"}) > 0
          for: 30m
          labels:
            severity: info
          annotations:
            summary: Kueue refuses workers for which scalegate finds room.
            description: >-
              Gates in ClusterQueue {{ $labels.cluster_queue }} open only on their retry timer.
              If Kueue transforms resources, give scalegate its configuration.
        - alert: ScalegateNoCapacity
          expr: >-
            sum by (namespace, job, cluster_queue)
            (scalegate_gate_causes{job="scalegate", reason="NoCapacity"}) > 0
          for: 30m
          labels:
            severity: warning
          annotations:
            summary: Workers that Kueue admits get no node.
            description: >-
              ClusterQueue {{ $labels.cluster_queue }} has quota for nodes that do not come, so work falls back or waits.
              Check the node autoscaler and the cloud's stock, or lower the flavor's quota.
        - alert: ScalegateResourceQuotaExceeded
          expr: >-
            sum by (namespace, job, cluster_queue)
            (scalegate_gate_causes{job="scalegate", reason="ResourceQuotaExceeded"}) > 0
          for: 30m
          labels:
            severity: info
          annotations:
            summary: A ResourceQuota refuses workers for which Kueue has room.
            description: >-
              Groups in ClusterQueue {{ $labels.cluster_queue }} are held back by their namespace's ResourceQuota.
              scalegate status -A lists them.
        - alert: ScalegateAdmissionCheckFailed
          expr: >-
            sum by (namespace, job, cluster_queue)
            (scalegate_gate_causes{job="scalegate", reason="AdmissionCheckFailed"}) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: An admission check keeps workers from starting.
            description: >-
              A check of ClusterQueue {{ $labels.cluster_queue }} fails or gives no answer.
              Read the Workload's status.admissionChecks, and the log of the check's controller.
        - alert: ScalegateRightMissing
          expr: max by (namespace, job, resource) (scalegate_watch_forbidden{job="scalegate"}) == 1
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: A missing right has turned a feature of scalegate off.
            description: >-
              The controller may not list and watch {{ $labels.resource }}.
              Grant both, or leave the cause that needs them out of the chart's causes.
        - alert: ScalegateEventsDropped
          expr: >-
            sum by (namespace, job, why) (rate(scalegate_events_dropped_total{job="scalegate"}[5m])) > 0
          for: 15m
          labels:
            severity: info
          annotations:
            summary: scalegate keeps dropping Events.
            description: >-
              The cause is {{ $labels.why }}. Gates are not affected. The log names a cluster that makes too many.
        - alert: ScalegateIdleClusterExpiring
          # The label `namespace` is the team's and not the controller's, so that Alertmanager can route by it.
          expr: >-
            sum by (namespace, job, action) (label_replace(
            scalegate_idle_clusters_expiring{job="scalegate"}, "namespace", "$1", "cluster_namespace", "(.*)")) > 0
          labels:
            severity: warning
          annotations:
            summary: An idle Ray cluster in {{ $labels.namespace }} is about to be ended.
            description: >-
              scalegate will {{ $labels.action }} it unless work arrives.
              Find it with `scalegate status -n {{ $labels.namespace }}`, and keep it with `scalegate keep`.
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: scalegate
  namespace: "scalegate-system"
  labels:
    app.kubernetes.io/instance: scalegate
    app.kubernetes.io/name: scalegate
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: scalegate
      app.kubernetes.io/instance: "scalegate"
  endpoints:
    - port: metrics
      interval: 30s
