# promtool test rules docker/monitoring/alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:

  - name: A stuck partition fires once however many workers see it, and a short stall does not.
    interval: 1m
    input_series:
      - {series: 'selector_group_stalled_seconds{instance="w1",group="g",topic="requests",partition="0"}', values: 0+60x5 0x5}
      - {series: 'selector_group_stalled_seconds{instance="w2",group="g",topic="requests",partition="0"}', values: 0+60x5 0x5}
      - {series: 'selector_group_stalled_seconds{instance="w1",group="g",topic="requests",partition="1"}', values: 0 30 90 0x8}
    alert_rule_test:
      - eval_time: 2m
        alertname: SelectorPartitionStuck
        exp_alerts: []
      - eval_time: 3m
        alertname: SelectorPartitionStuck
        exp_alerts:
          - exp_labels: {severity: critical, group: g, topic: requests, partition: '0'}
            exp_annotations: {summary: 'Partition 0 of requests has records waiting, and no worker finishes any.', runbook: docs/monitoring.md#selectorpartitionstuck}
      - eval_time: 6m
        alertname: SelectorPartitionStuck
        exp_alerts: []

  - name: Growing lag fires. Lag that drains, is small, or is a second of rising traffic does not.
    interval: 1m
    input_series:
      - {series: 'selector_group_lag_records{namespace="a",instance="w1",group="g",topic="growing",partition="0"}', values: 0+600x20}
      - {series: 'selector_group_lag_records{namespace="a",instance="w1",group="g",topic="draining",partition="0"}', values: 90000-600x20}
      - {series: 'selector_group_lag_records{namespace="a",instance="w1",group="g",topic="small",partition="0"}', values: 0+70x20}
      - {series: 'selector_group_lag_records{namespace="a",instance="w2",group="g",topic="small",partition="0"}', values: 0+70x20}
      - {series: 'selector_decision_seconds_count{namespace="a"}', values: 0+600x20}
      - {series: 'selector_group_lag_records{namespace="b",instance="w1",group="g",topic="busy",partition="0"}', values: 5000+100x20}
      - {series: 'selector_decision_seconds_count{namespace="b"}', values: 0+400000x20}
    alert_rule_test:
      - eval_time: 6m
        alertname: SelectorLagGrowing
        exp_alerts: []
      - eval_time: 14m
        alertname: SelectorLagGrowing
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, group: g, topic: growing}
            exp_annotations: {summary: The workers fall further behind on growing., runbook: docs/monitoring.md#selectorlaggrowing}

  - name: A job that waits for long fires.
    interval: 1m
    input_series:
      - {series: 'selector_runner_oldest_wait_seconds{kind="result",partition="0"}', values: 0+60x25}
      - {series: 'selector_runner_oldest_wait_seconds{kind="selection",partition="0"}', values: 5x25}
    alert_rule_test:
      - eval_time: 20m
        alertname: SelectorJobsWaiting
        exp_alerts: []
      - eval_time: 21m
        alertname: SelectorJobsWaiting
        exp_alerts:
          - exp_labels: {severity: warning, kind: result}
            exp_annotations: {summary: A result job has waited for more than 15 minutes., runbook: docs/monitoring.md#selectorjobswaiting}

  - name: Refusals fire by route. Limits, guards, bad requests and a short burst do not.
    interval: 1m
    input_series:
      - {series: 'selector_decisions_total{route="chat",status="selected",reason="tie"}', values: 0+90x20}
      - {series: 'selector_decisions_total{route="chat",status="unavailable",reason="unhealthy"}', values: 0+10x20}
      - {series: 'selector_decisions_total{route="",status="expired",reason="deadline_exceeded"}', values: 0+1x20}
      - {series: 'selector_decisions_total{route="calm",status="selected",reason="tie"}', values: 0+97x20}
      - {series: 'selector_decisions_total{route="calm",status="unavailable",reason="full"}', values: 0+3x20}
      - {series: 'selector_decisions_total{route="calm",status="unavailable",reason="tenant_budget"}', values: 0+50x20}
      - {series: 'selector_decisions_total{route="calm",status="unavailable",reason="guard_refused"}', values: 0+50x20}
      - {series: 'selector_decisions_total{route="calm",status="invalid",reason="too_large"}', values: 0+50x20}
      - {series: 'selector_decisions_total{route="burst",status="selected",reason="tie"}', values: 0+10x20}
      - {series: 'selector_decisions_total{route="burst",status="unavailable",reason="full"}', values: 0x8 500x12}
    alert_rule_test:
      - eval_time: 10m
        alertname: SelectorRefusals
        exp_alerts: []
      - eval_time: 13m
        alertname: SelectorRefusals
        exp_alerts:
          - exp_labels: {severity: critical, route: chat}
            exp_annotations: {summary: 10% of the requests on route chat get no model., runbook: docs/monitoring.md#selectorrefusals}
          - exp_labels: {severity: critical}
            exp_annotations: {summary: 100% of the requests without a route get no model., runbook: docs/monitoring.md#selectorrefusals}

  - name: A gateway fires for its 5xx answers alone.
    interval: 1m
    input_series:
      - {series: 'selector_gateway_calls_total{namespace="a",code="200"}', values: 0+80x20}
      - {series: 'selector_gateway_calls_total{namespace="a",code="502"}', values: 0+20x20}
      - {series: 'selector_gateway_calls_total{namespace="b",code="200"}', values: 0+50x20}
      - {series: 'selector_gateway_calls_total{namespace="b",code="429"}', values: 0+50x20}
    alert_rule_test:
      - eval_time: 10m
        alertname: SelectorGatewayErrors
        exp_alerts: []
      - eval_time: 12m
        alertname: SelectorGatewayErrors
        exp_alerts:
          - exp_labels: {severity: critical, namespace: a}
            exp_annotations: {summary: The gateway answers 20% of its calls with a 5xx status., runbook: docs/monitoring.md#selectorgatewayerrors}

  - name: A dead key fires once for workers and gateway together, until a call succeeds. A rate limit does not.
    interval: 1m
    input_series:
      - {series: 'selector_deployment_cooldown{instance="w1",model="a",deployment="d",cause="unauthorized"}', values: 1x9 stale}
      - {series: 'selector_deployment_cooldown{instance="w2",model="a",deployment="d",cause="unauthorized"}', values: 1x9 stale}
      - {series: 'selector_gateway_attempts_total{model="a",deployment="d",status="unauthorized"}', values: 3+1x9 12x10}
      - {series: 'selector_gateway_attempts_total{model="a",deployment="d",status="ok"}', values: _x10 1+5x10}
      - {series: 'selector_deployment_cooldown{instance="w1",model="b",deployment="d",cause="rate_limited"}', values: 1x20}
    alert_rule_test:
      - eval_time: 4m
        alertname: SelectorKeyDead
        exp_alerts: []
      - eval_time: 6m
        alertname: SelectorKeyDead
        exp_alerts:
          - exp_labels: {severity: critical, model: a, deployment: d, cause: unauthorized}
            exp_annotations: {summary: The provider refuses calls to a/d as unauthorized., runbook: docs/monitoring.md#selectorkeydead}
      - eval_time: 11m
        alertname: SelectorKeyDead
        exp_alerts: []

  - name: A gateway alone finds a dead key, also from a first count. One refusal among successes is none.
    interval: 1m
    input_series:
      - {series: 'selector_gateway_attempts_total{model="a",deployment="d",status="quota_exhausted"}', values: _x20 3x20}
      - {series: 'selector_gateway_attempts_total{model="b",deployment="d",status="unauthorized"}', values: 0x20 1x20}
      - {series: 'selector_gateway_attempts_total{model="b",deployment="d",status="ok"}', values: 0+9x40}
    alert_rule_test:
      - eval_time: 19m
        alertname: SelectorKeyDead
        exp_alerts: []
      - eval_time: 27m
        alertname: SelectorKeyDead
        exp_alerts:
          - exp_labels: {severity: critical, model: a, deployment: d, cause: quota_exhausted}
            exp_annotations: {summary: The provider refuses calls to a/d as quota_exhausted., runbook: docs/monitoring.md#selectorkeydead}

  - name: A budget fires past nine tenths, and the reports of the workers are not added up.
    interval: 1m
    input_series:
      - {series: 'selector_budget_amount{instance="w1",tenant="acme",period="month"}', values: 100x20}
      - {series: 'selector_budget_amount{instance="w1",tenant="half",period="month"}', values: 100x20}
      - {series: 'selector_budget_amount{instance="w2",tenant="acme",period="month"}', values: 100x20}
      - {series: 'selector_budget_amount{instance="w2",tenant="half",period="month"}', values: 100x20}
      - {series: 'selector_budget_spent{instance="w1",tenant="half",period="month"}', values: 60x20}
      - {series: 'selector_budget_spent{instance="w2",tenant="half",period="month"}', values: 60x20}
      - {series: 'selector_budget_spent{instance="w1",tenant="acme",period="month"}', values: 80 95x9 0x9}
      - {series: 'selector_budget_spent{instance="w2",tenant="acme",period="month"}', values: 80 94x9 0x9}
    alert_rule_test:
      - eval_time: 5m
        alertname: SelectorBudgetNearlySpent
        exp_alerts: []
      - eval_time: 7m
        alertname: SelectorBudgetNearlySpent
        exp_alerts:
          - exp_labels: {severity: warning, tenant: acme, period: month}
            exp_annotations: {summary: Tenant acme has used 95% of its budget for the month., runbook: docs/monitoring.md#selectorbudgetnearlyspent}
      - eval_time: 12m
        alertname: SelectorBudgetNearlySpent
        exp_alerts: []

  - name: A failed reload fires for each kind of process, unless it is soon mended.
    interval: 1m
    input_series:
      - {series: 'selector_policy_reload_failed{instance="w"}', values: 0 1x5}
      - {series: 'selector_runner_policy_reload_failed{instance="r"}', values: 0 1x5}
      - {series: 'selector_gateway_policy_reload_failed{instance="g"}', values: 0 1x5}
      - {series: 'selector_policy_reload_failed{instance="mended"}', values: 0 1 0x4}
    alert_rule_test:
      - eval_time: 2m
        alertname: SelectorReloadFailed
        exp_alerts: []
      - eval_time: 3m
        alertname: SelectorReloadFailed
        exp_alerts:
          - exp_labels: {severity: warning, instance: w}
            exp_annotations: {summary: 'w cannot use its policy file. It keeps the old policy, and would not start again.', runbook: docs/monitoring.md#selectorreloadfailed}
          - exp_labels: {severity: warning, instance: r}
            exp_annotations: {summary: 'r cannot use its policy file. It keeps the old policy, and would not start again.', runbook: docs/monitoring.md#selectorreloadfailed}
          - exp_labels: {severity: warning, instance: g}
            exp_annotations: {summary: 'g cannot use its policy file. It keeps the old policy, and would not start again.', runbook: docs/monitoring.md#selectorreloadfailed}

  - name: A process of ours that is down fires under any job name, and another program does not.
    interval: 1m
    input_series:
      - {series: 'up{job="pods",instance="w"}', values: 1 0x30}
      - {series: 'selector_ready{job="pods",instance="w"}', values: 1 stale}
      - {series: 'up{job="pods",instance="other"}', values: 1 0x30}
      - {series: 'up{job="selector-gateway",instance="g"}', values: 1 0x30}
    alert_rule_test:
      - eval_time: 2m
        alertname: SelectorDown
        exp_alerts: []
      - eval_time: 30m
        alertname: SelectorDown
        exp_alerts:
          - exp_labels: {severity: critical, job: pods, instance: w}
            exp_annotations: {summary: w does not answer. It is down or frozen., runbook: docs/monitoring.md#selectordown}
          - exp_labels: {severity: critical, job: selector-gateway, instance: g}
            exp_annotations: {summary: g does not answer. It is down or frozen., runbook: docs/monitoring.md#selectordown}

  - name: Losing the last worker fires, and losing one of two does not.
    interval: 1m
    input_series:
      - {series: 'selector_ready{namespace="a",instance="w1"}', values: 1 stale}
      - {series: 'selector_ready{namespace="b",instance="w1"}', values: 1 stale}
      - {series: 'selector_ready{namespace="b",instance="w2"}', values: 1x10}
    alert_rule_test:
      - eval_time: 2m
        alertname: SelectorNoWorker
        exp_alerts: []
      - eval_time: 9m
        alertname: SelectorNoWorker
        exp_alerts:
          - exp_labels: {severity: critical, namespace: a}
            exp_annotations: {summary: No worker is ready., runbook: docs/monitoring.md#selectornoworker}

  - name: A process that stays unready fires, and a rebalance does not.
    interval: 1m
    input_series:
      - {series: 'selector_ready{instance="w"}', values: '0x9'}
      - {series: 'selector_group_lag_up{instance="w"}', values: '0x9'}
      - {series: 'selector_runner_ready{instance="r"}', values: '0x9'}
      - {series: 'selector_group_lag_up{instance="blind"}', values: '0x9'}
      - {series: 'selector_ready{instance="joining"}', values: 1 0 0 1x6}
    alert_rule_test:
      - eval_time: 4m
        alertname: SelectorNotReady
        exp_alerts: []
      - eval_time: 6m
        alertname: SelectorNotReady
        exp_alerts:
          - exp_labels: {severity: warning, instance: w}
            exp_annotations: {summary: 'w runs, but is not ready or cannot read the lag from Kafka.', runbook: docs/monitoring.md#selectornotready}
          - exp_labels: {severity: warning, instance: r}
            exp_annotations: {summary: 'r runs, but is not ready or cannot read the lag from Kafka.', runbook: docs/monitoring.md#selectornotready}
          - exp_labels: {severity: warning, instance: blind}
            exp_annotations: {summary: 'blind runs, but is not ready or cannot read the lag from Kafka.', runbook: docs/monitoring.md#selectornotready}
