# For `promtool test rules`. ALERTS shows every alert, so each case also checks that no other one fires.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: a healthy pair is quiet, with a rare error, full queues, a short stock-out and ended clusters
    interval: 1m
    input_series:
      - {series: 'up{job="scalegate", pod="a"}', values: 1x60}
      - {series: 'up{job="scalegate", pod="b"}', values: 0x60}
      - {series: 'scalegate_leader{job="scalegate", pod="a"}', values: 1x60}
      - {series: 'scalegate_leader{job="scalegate", pod="b"}', values: 0x60}
      - {series: 'scalegate_view_synced{job="scalegate", pod="a"}', values: 0 0 1x58}
      - {series: 'scalegate_view_age_seconds{job="scalegate", pod="a"}', values: 29x60}
      - {series: 'scalegate_api_errors_total{job="scalegate", method="PATCH", code="503"}', values: 0+1x60}
      - {series: 'scalegate_gated_groups{job="scalegate", reason="QuotaExceeded"}', values: 9x60}
      - {series: 'scalegate_gate_causes{job="scalegate", reason="QuotaExceeded"}', values: 9x60}
      - {series: 'scalegate_gate_causes{job="scalegate", reason="NoCapacity"}', values: 1x20 stale}
      - {series: 'scalegate_watch_forbidden{job="scalegate", resource="nodes"}', values: 1 1 0x58}
      - {series: 'scalegate_events_dropped_total{job="scalegate", why="rate_limit"}', values: 0x9 760x50}
      - {series: 'scalegate_idle_actions_total{job="scalegate", result="done"}', values: 0+1x60}
      - {series: 'scalegate_idle_actions_total{job="scalegate", result="forbidden"}', values: 0x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}

  - name: every replica is down, and another install does not hide it
    interval: 1m
    input_series:
      - {series: 'up{job="scalegate", pod="a"}', values: 1 0x10}
      - {series: 'up{job="scalegate-trial", pod="b"}', values: 1x11}
    promql_expr_test:
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 5m, exp_samples: []}
      - {expr: *firing, eval_time: 6m, exp_samples: [{labels: '{alertname="ScalegateDown"}', value: 1}]}

  - name: a handover is quiet, and a lasting lack of a leader is not
    interval: 1m
    input_series:
      - &up {series: 'up{job="scalegate"}', values: 1x200}
      - {series: 'scalegate_leader{job="scalegate", pod="a"}', values: 1 0x9}
      - {series: 'scalegate_leader{job="scalegate", pod="b"}', values: 0 0 1 1 0x6}
    promql_expr_test:
      - {expr: *firing, eval_time: 3m, exp_samples: []}
      - {expr: *firing, eval_time: 6m, exp_samples: [{labels: '{alertname="ScalegateNoLeader"}', value: 1}]}

  - name: an old view and one that never synced fire once a pod
    interval: 1m
    input_series:
      - *up
      - {series: 'scalegate_view_age_seconds{job="scalegate", pod="a"}', values: 10+60x10}
      - {series: 'scalegate_view_synced{job="scalegate", pod="a"}', values: 1 1 1 1 0x6}
      - {series: 'scalegate_view_synced{job="scalegate", pod="b"}', values: 0x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 7m, exp_samples: [{labels: '{alertname="ScalegateViewStale"}', value: 2}]}

  - name: requests keep failing
    interval: 1m
    input_series:
      - *up
      - {series: 'scalegate_api_errors_total{job="scalegate", method="PATCH", code="403"}', values: 0+30x20}
    alert_rule_test:
      - {alertname: ScalegateAPIErrors, eval_time: 9m, exp_alerts: []}
      - alertname: ScalegateAPIErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: scalegate, method: PATCH, code: "403"}
            exp_annotations:
              summary: scalegate's requests to the API server keep failing.
              description: PATCH requests fail with 403. The log names the objects.

  - name: one forbidden idle action fires for an hour, whether its series began at 0 or at 1
    interval: 1m
    input_series:
      - *up
      - series: 'scalegate_idle_actions_total{job="scalegate", action="delete", result="forbidden"}'
        values: 0x69 1x130
      - series: 'scalegate_idle_actions_total{job="scalegate", action="suspend", result="forbidden"}'
        values: _x70 1x130
    promql_expr_test:
      - {expr: *firing, eval_time: 69m, exp_samples: []}
      - expr: *firing
        eval_time: 71m
        exp_samples: [{labels: '{alertname="ScalegateIdleActionForbidden"}', value: 2}]
      - {expr: *firing, eval_time: 135m, exp_samples: []}

  - name: Kueue disagrees for half an hour
    interval: 1m
    input_series:
      - *up
      - {series: 'scalegate_gated_groups{job="scalegate", cluster_queue="q", reason="KueueDisagrees"}', values: 1x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 29m, exp_samples: []}
      - {expr: *firing, eval_time: 31m, exp_samples: [{labels: '{alertname="ScalegateKueueDisagrees"}', value: 1}]}

  - name: each further cause has an alert of its own, with its queue
    interval: 1m
    input_series:
      - *up
      - {series: 'scalegate_gate_causes{job="scalegate", cluster_queue="a", reason="NoCapacity"}', values: 2x40}
      - {series: 'scalegate_gate_causes{job="scalegate", cluster_queue="b", reason="ResourceQuotaExceeded"}', values: 1x40}
      - {series: 'scalegate_gate_causes{job="scalegate", cluster_queue="c", reason="AdmissionCheckFailed"}', values: 1x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - {expr: *firing, eval_time: 29m, exp_samples: [{labels: '{alertname="ScalegateAdmissionCheckFailed"}', value: 1}]}
      - expr: 'count by (alertname, cluster_queue, severity) (ALERTS{alertstate="firing"})'
        eval_time: 31m
        exp_samples:
          - {labels: '{alertname="ScalegateNoCapacity", cluster_queue="a", severity="warning"}', value: 1}
          - {labels: '{alertname="ScalegateResourceQuotaExceeded", cluster_queue="b", severity="info"}', value: 1}
          - {labels: '{alertname="ScalegateAdmissionCheckFailed", cluster_queue="c", severity="warning"}', value: 1}

  - name: a missing right fires once for both replicas
    interval: 1m
    input_series:
      - *up
      - {series: 'scalegate_watch_forbidden{job="scalegate", pod="a", resource="nodes"}', values: 1x20}
      - {series: 'scalegate_watch_forbidden{job="scalegate", pod="b", resource="nodes"}', values: 1x20}
      - {series: 'scalegate_watch_forbidden{job="scalegate", pod="a", resource="events"}', values: 0x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - {expr: *firing, eval_time: 16m, exp_samples: [{labels: '{alertname="ScalegateRightMissing"}', value: 1}]}

  - name: Events keep being dropped
    interval: 1m
    input_series:
      - *up
      - {series: 'scalegate_events_dropped_total{job="scalegate", why="rate_limit"}', values: 0+5x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - {expr: *firing, eval_time: 18m, exp_samples: [{labels: '{alertname="ScalegateEventsDropped"}', value: 1}]}

  - name: a warning of idleness fires at once, in the team's namespace
    interval: 1m
    input_series:
      - *up
      - series: 'scalegate_idle_clusters_expiring{job="scalegate", namespace="ops", cluster_namespace="team-a", action="delete"}'
        values: _x3 2x5 stale
    promql_expr_test:
      - {expr: *firing, eval_time: 2m, exp_samples: []}
      - {expr: *firing, eval_time: 10m, exp_samples: []}
    alert_rule_test:
      - alertname: ScalegateIdleClusterExpiring
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, job: scalegate, namespace: team-a, action: delete}
            exp_annotations:
              summary: An idle Ray cluster in team-a is about to be ended.
              description: >-
                scalegate will delete it unless work arrives.
                Find it with `scalegate status -n team-a`, and keep it with `scalegate keep`.
