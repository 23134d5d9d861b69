# Prometheus rules for what needs a person. docs/monitoring.md has a runbook entry for each.
# They keep installations apart by the `namespace` label, and work without it.
groups:
  - name: route-selector
    rules:
      - alert: SelectorPartitionStuck
        expr: max by (namespace, group, topic, partition) (selector_group_stalled_seconds) > 60
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Partition {{ $labels.partition }} of {{ $labels.topic }} has records waiting, and no worker finishes any."
          runbook: docs/monitoring.md#selectorpartitionstuck

      # Each worker reports every partition, so a partition's lag is the highest report and not their sum.
      - record: topic:selector_group_lag_records:sum
        expr: sum by (namespace, group, topic) (max by (namespace, group, topic, partition) (selector_group_lag_records))

      # Offsets are committed once a second, so a busy group that keeps up always shows a second of its traffic.
      - alert: SelectorLagGrowing
        expr: |
          topic:selector_group_lag_records:sum > 1000
          and deriv(topic:selector_group_lag_records:sum[5m]) > 1
          and topic:selector_group_lag_records:sum > on (namespace) group_left ()
            (5 * sum by (namespace) (rate(selector_decision_seconds_count[5m])))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The workers fall further behind on {{ $labels.topic }}."
          runbook: docs/monitoring.md#selectorlaggrowing

      - alert: SelectorJobsWaiting
        expr: max by (namespace, kind) (selector_runner_oldest_wait_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.kind }} job has waited for more than 15 minutes."
          runbook: docs/monitoring.md#selectorjobswaiting

      # A tenant's limit, a guard and a bad request are refusals that the policy asks for.
      - alert: SelectorRefusals
        expr: |
          sum by (namespace, route) (rate(selector_decisions_total{status=~"unavailable|expired|error", reason!~"tenant_.*|guard_refused"}[5m]))
          / sum by (namespace, route) (rate(selector_decisions_total{status!="invalid"}[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: '{{ $value | humanizePercentage }} of the requests {{ with $labels.route }}on route {{ . }}{{ else }}without a route{{ end }} get no model.'
          runbook: docs/monitoring.md#selectorrefusals

      - alert: SelectorGatewayErrors
        expr: |
          sum by (namespace) (rate(selector_gateway_calls_total{code=~"5.."}[5m]))
          / sum by (namespace) (rate(selector_gateway_calls_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The gateway answers {{ $value | humanizePercentage }} of its calls with a 5xx status."
          runbook: docs/monitoring.md#selectorgatewayerrors

      # The second half is for a gateway without workers. A counter's first value is no increase, hence the `unless`.
      - alert: SelectorKeyDead
        expr: |
          max by (namespace, model, deployment, cause) (selector_deployment_cooldown{cause=~"unauthorized|quota_exhausted"})
          or (
            max by (namespace, model, deployment, cause) (label_replace(
              increase(selector_gateway_attempts_total{status=~"unauthorized|quota_exhausted"}[15m]) > 0
              or selector_gateway_attempts_total{status=~"unauthorized|quota_exhausted"}
                unless selector_gateway_attempts_total offset 15m,
              "cause", "$1", "status", "(.*)"
            ))
            unless on (namespace, model, deployment) (
              increase(selector_gateway_attempts_total{status="ok"}[5m]) > 0
              or selector_gateway_attempts_total{status="ok"} unless selector_gateway_attempts_total offset 5m
            )
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The provider refuses calls to {{ $labels.model }}/{{ $labels.deployment }} as {{ $labels.cause }}."
          runbook: docs/monitoring.md#selectorkeydead

      - alert: SelectorBudgetNearlySpent
        expr: max by (namespace, tenant, period) (selector_budget_spent / selector_budget_amount) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Tenant {{ $labels.tenant }} has used {{ $value | humanizePercentage }} of its budget for the {{ $labels.period }}."
          runbook: docs/monitoring.md#selectorbudgetnearlyspent

      - alert: SelectorReloadFailed
        expr: |
          selector_policy_reload_failed == 1
          or selector_runner_policy_reload_failed == 1
          or selector_gateway_policy_reload_failed == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use its policy file. It keeps the old policy, and would not start again."
          runbook: docs/monitoring.md#selectorreloadfailed

      # A target is ours if its job is named so, or if it has served our metrics within a day.
      - alert: SelectorDown
        expr: |
          up{job=~".*selector.*"} == 0
          or up == 0 and on (job, instance) (
            last_over_time(selector_ready[1d])
            or last_over_time(selector_runner_ready[1d])
            or last_over_time(selector_gateway_open_calls[1d])
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. It is down or frozen."
          runbook: docs/monitoring.md#selectordown

      # Service discovery drops a target that is gone, and `up` goes with it.
      - alert: SelectorNoWorker
        expr: |
          count by (namespace) (last_over_time(selector_ready[1d]))
          unless count by (namespace) (selector_ready == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is ready.
          runbook: docs/monitoring.md#selectornoworker

      - alert: SelectorNotReady
        expr: selector_ready == 0 or selector_runner_ready == 0 or selector_group_lag_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs, but is not ready or cannot read the lag from Kafka."
          runbook: docs/monitoring.md#selectornotready
