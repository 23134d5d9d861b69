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
        yield HistogramMetricFamily(
            "selector_decision_seconds",
            "It measures the time that the worker takes to read a request, decide and encode the decision.",
            buckets=buckets,
            sum_value=counters.deciding_s,
        )

    def _counters(self, status: dict[str, Any]) -> Iterator[Row]:
        counters = self._worker.counters
        outcomes = {
            (*place, name): n
            for place, each in _deployments(status).items()
            for name, n in each["outcomes"].items()
        }
        yield (
            "decisions",
            "It counts the decisions that the worker has made. Previews and repeated requests are not counted.",
            "route model status reason",
            counters.decisions,
        )
        yield (
            "rejections",
            "It says how often each candidate was turned down, and why.",
            "candidate reason",
            counters.rejections,
        )
        yield (
            "reports",
            "It counts the completion, started and feedback events that were read, also again after a restart. The "
            "outcome is applied, duplicate, unmatched, unknown_model or unused.",
            "outcome",
            counters.reports,
        )
        yield (
            "calls",
            "It counts the calls whose completions were read. After a restart, those since the last "
            "checkpoint are counted again.",
            "model deployment status",
            outcomes,
        )
        spend = self._worker.state.spend
        yield (
            "cost",
            "It adds up what the completed calls cost. Past 1,000 sets of labels, further tenants are counted as (other).",
            "model route tenant currency",
            spend.cost(),
        )
        yield (
            "tokens",
            "It counts the tokens that the completed calls used.",
            "model route tenant direction",
            spend.tokens(),
        )
        yield (
            "foreign_calls",
            "It counts the calls that were found in OpenTelemetry spans and LiteLLM logs. The outcome is converted, "
            "unknown_model or invalid.",
            "outcome",
            counters.foreign_calls,
        )
        yield "jobs", "It counts the jobs that the worker has handed to a job runner.", "step", counters.jobs
        yield (
            "dead_letters",
            "It counts the records that could not be handled, by the cause in their dead letters.",
            "cause",
            counters.dead_letters,
        )
        yield (
            "undelivered_replies",
            "It counts the copies of answers that did not reach a reply topic. The cause is unwritable if Kafka did "
            "not take them, or overloaded if too many were waiting.",
            "cause",
            counters.undelivered_replies,
        )
        yield (
            "leases_dropped",
            "It counts the calls that stopped counting as in flight with no completion. The cause is expired after "
            "lease_seconds, or evicted if the table was full.",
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
        yield "ready", "It is 1 while the worker is ready to answer requests.", "", {(): worker.ready}
        yield (
            "policy_info",
            "It is always 1, and its labels name the policy in force.",
            "version scope",
            {(status["policy_version"], seen["scope"]): 1},
        )
        yield (
            "policy_reload_failed",
            "It is 1 while the policy file cannot be used, so that the last good policy stays in force.",
            "",
            {(): worker.reload_error is not None},
        )
        yield (
            "open_leases",
            "It counts the calls in flight that this worker has decided. Sum it over the workers for a total.",
            "",
            {(): status["leases"]["open"]},
        )
        yield (
            "inflight",
            "It counts the calls in flight as routing sees them. In fleet scope that includes the other "
            "workers' calls, so do not sum it.",
            "model deployment",
            {place: each["inflight"] for place, each in deployments.items()},
        )
        yield (
            "deployment_health",
            "It is 1 for the state that each deployment is in.",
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
        yield (
            "deployment_cooldown",
            "It is 1 from the start of a cooldown until a call succeeds after it, and is otherwise absent. "
            "The cause is the status of the call that began it.",
            "model deployment cause",
            cooldowns,
        )
        yield (
            "latency_seconds",
            "It gives the percentiles of latency that routing uses, over telemetry.window_seconds. They cannot be summed.",
            "model deployment metric percentile",
            latencies,
        )
        whose = [seen[key] for key in ("limits", "tenant_limits") if key in seen]
        yield (
            "usage_feed_up",
            "It is 0 while this worker cannot hear the others, and keeps to its own share of the limits. It"
            " is absent if no limit is shared.",
            "",
            {(): "own_share" not in whose} if whose else {},
        )
        age = {(): seen["age_ms"] / 1000} if "age_ms" in seen else {}
        yield (
            "telemetry_age_seconds",
            "It gives the time since the newest completion. It is absent before the first one.",
            "",
            age,
        )

    def _lags(self) -> Iterator[Row]:
        watch, own = self._group_lag, self._worker.lag()
        for tp in own.keys() & watch.by_partition.keys():
            # The worker's last fetch says nothing of what came since it got stuck.
            if (lag := watch.by_partition[tp]).stalled_s:
                own[tp] = max(own[tp], lag.records)
        yield (
            "lag_records",
            "It counts the records that wait on this worker's own partitions. Sum it over the workers.",
            "topic partition",
            own,
        )
        lags = {(watch.group, *tp): lag for tp, lag in watch.by_partition.items()}
        yield (
            "group_lag_records",
            "It counts the records past the group's committed offset. Every worker reports every partition, so take "
            "the maximum over the workers.",
            "group topic partition",
            {key: lag.records for key, lag in lags.items()},
        )
        yield (
            "group_stalled_seconds",
            "It says for how long records have waited on a partition while its committed offset has not moved.",
            "group topic partition",
            {key: lag.stalled_s for key, lag in lags.items()},
        )
        is_up = {} if watch.is_up is None else {(): watch.is_up}
        yield "group_lag_up", "It is 0 while the brokers do not tell the group's lag.", "", is_up

    def _budgets(self) -> Iterator[Row]:
        uses = {(use.tenant, use.period): use for use in budget_use(self._worker.engine)}
        amounts = {key: use.amount for key, use in uses.items()}
        yield (
            "budget_amount",
            "It gives the tenant's budget for one period, in the currency of the prices.",
            "tenant period",
            amounts,
        )
        spent = {key: use.spent for key, use in uses.items()}
        yield (
            "budget_spent",
            "It gives what all workers together have spent or reserved of the tenant's budget. Take the "
            "maximum over the workers.",
            "tenant period",
            spent,
        )


def _deployments(status: dict[str, Any]) -> dict[tuple[str, str], dict[str, Any]]:
    return {
        (model, name): each
        for model, entry in status["models"].items()
        for name, each in entry["deployments"].items()
    }
