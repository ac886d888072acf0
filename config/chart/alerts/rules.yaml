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
