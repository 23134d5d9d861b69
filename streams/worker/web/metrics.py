"""Prometheus metrics, read from the worker's own counts when they are asked for."""

import asyncio
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any

from prometheus_client import Metric
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector

from selector.analysis.status import status_of
from selector.tables.latency import METRICS
from streams.kafka.group_lag import GroupLag
from streams.metrics import Row, counter, gauge
from streams.worker.counters import DECISION_BUCKETS_S
from streams.worker.service import Worker
from streams.worker.web.budgets import budget_use


class WorkerMetrics(Collector):
    def __init__(self, worker: Worker) -> None:
        self._worker, cluster = worker, worker.settings.cluster
        topics = [cluster.topic("requests"), cluster.topic("completions")]
        self._group_lag = GroupLag(cluster, worker.settings.group or cluster.prefix, topics)
        self._watching: asyncio.Task[None] | None = None

    def collect(self) -> Iterable[Metric]:
        # A worker that is never scraped opens no connection for it.
        if self._worker.state.partition_count and (self._watching is None or self._watching.done()):
            self._group_lag.by_partition = {}
            self._watching = asyncio.create_task(self._group_lag.run(self._worker.stopping))
        status = status_of(self._worker.engine)
        yield from (counter(*each) for each in self._counters(status))
        yield from (gauge(*each) for each in (*self._gauges(status), *self._lags(), *self._budgets()))
        yield from self._worker.state.spend.times.families("selector_")
        counters = self._worker.counters
        buckets = list(
            zip([*map(str, DECISION_BUCKETS_S), "+Inf"], accumulate(counters.by_bucket), strict=True)
        )
        text = "Time from a request's bytes to its decision's."
        yield HistogramMetricFamily(
            "selector_decision_seconds", text, buckets=buckets, sum_value=counters.deciding_s
        )

    def _counters(self, status: dict[str, Any]) -> Iterator[Row]:
        counters = self._worker.counters
        outcomes = {
            (*place, name): n
            for place, each in _deployments(status).items()
            for name, n in each["outcomes"].items()
        }
        yield "decisions", "Decisions made.", "route model status reason", counters.decisions
        yield "rejections", "Candidates turned down.", "candidate reason", counters.rejections
        yield (
            "reports",
            "Completion, started and feedback events, by what became of them.",
            "outcome",
            counters.reports,
        )
        yield "calls", "Completed calls.", "model deployment status", outcomes
        spend = self._worker.state.spend
        yield "cost", "What completed calls cost.", "model route tenant currency", spend.cost()
        yield "tokens", "Tokens of completed calls.", "model route tenant direction", spend.tokens()
        yield "foreign_calls", "Calls found in OTLP and LiteLLM feeds.", "outcome", counters.foreign_calls
        yield "jobs", "Jobs handed to the runner.", "step", counters.jobs
        yield "dead_letters", "Records that could not be read.", "cause", counters.dead_letters
        yield (
            "undelivered_replies",
            "Copies that did not reach a reply topic.",
            "cause",
            counters.undelivered_replies,
        )
        yield (
            "leases_dropped",
            "Leases that ended with no completion.",
            "cause",
            {k: status["leases"][k] for k in ("expired", "evicted")},
        )

    def _gauges(self, status: dict[str, Any]) -> Iterator[Row]:
        worker, deployments, seen = self._worker, _deployments(status), status["telemetry"]
        latencies = {
            (*place, metric, p): each[metric][f"p{p}_ms"] / 1000
            for place, each in deployments.items()
            for metric in METRICS
            if metric in each
            for p in (50, 95, 99)
        }
        health = {(*place, each["health"]): 1 for place, each in deployments.items()}
        yield "ready", "1 while the worker is consuming.", "", {(): worker.ready}
        yield (
            "policy_info",
            "The policy in force.",
            "version scope",
            {(status["policy_version"], seen["scope"]): 1},
        )
        yield (
            "policy_reload_failed",
            "1 while the policy file cannot be used.",
            "",
            {(): worker.reload_error is not None},
        )
        yield "open_leases", "Calls in flight that this worker holds.", "", {(): status["leases"]["open"]}
        yield (
            "inflight",
            "Calls in flight.",
            "model deployment",
            {place: each["inflight"] for place, each in deployments.items()},
        )
        yield (
            "deployment_health",
            "1 for the state that each deployment is in.",
            "model deployment state",
            health,
        )
        cooldowns = {
            (model, name, cooldown.cause): 1
            for model, entry in worker.engine.tables.models.items()
            for name, state in entry.deployments.items()
            for cooldown in (state.health.throttle, state.health.outage)
            if cooldown.repeats and state.spec.enabled
        }
        text = "1 from the start of a cooldown until a call succeeds after it."
        yield "deployment_cooldown", text, "model deployment cause", cooldowns
        yield (
            "latency_seconds",
            "Over the window. Absent when unknown.",
            "model deployment metric percentile",
            latencies,
        )
        whose = [seen[key] for key in ("limits", "tenant_limits") if key in seen]
        yield (
            "usage_feed_up",
            "0 while this worker keeps to its own share of the limits. Absent if it shares none.",
            "",
            {(): "own_share" not in whose} if whose else {},
        )
        age = {(): seen["age_ms"] / 1000} if "age_ms" in seen else {}
        yield "telemetry_age_seconds", "Since the newest completion. Absent before the first.", "", age

    def _lags(self) -> Iterator[Row]:
        watch, own = self._group_lag, self._worker.lag()
        for tp in own.keys() & watch.by_partition.keys():
            # The worker's last fetch says nothing of what came since it got stuck.
            if (lag := watch.by_partition[tp]).stalled_s:
                own[tp] = max(own[tp], lag.records)
        yield "lag_records", "Records waiting on this worker's partitions.", "topic partition", own
        lags = {(watch.group, *tp): lag for tp, lag in watch.by_partition.items()}
        yield (
            "group_lag_records",
            "Records past the group's committed offset, on every partition.",
            "group topic partition",
            {key: lag.records for key, lag in lags.items()},
        )
        yield (
            "group_stalled_seconds",
            "For how long records have waited and the committed offset has not moved.",
            "group topic partition",
            {key: lag.stalled_s for key, lag in lags.items()},
        )
        is_up = {} if watch.is_up is None else {(): watch.is_up}
        yield "group_lag_up", "0 while the brokers do not tell the group's lag.", "", is_up

    def _budgets(self) -> Iterator[Row]:
        uses = {(use.tenant, use.period): use for use in budget_use(self._worker.engine)}
        amounts = {key: use.amount for key, use in uses.items()}
        yield "budget_amount", "A tenant's budget.", "tenant period", amounts
        spent = {key: use.spent for key, use in uses.items()}
        yield "budget_spent", "What all workers have spent or reserved of it.", "tenant period", spent


def _deployments(status: dict[str, Any]) -> dict[tuple[str, str], dict[str, Any]]:
    return {
        (model, name): each
        for model, entry in status["models"].items()
        for name, each in entry["deployments"].items()
    }
