"""A gateway's Prometheus metrics. Every label comes from the policy or from our own codes."""

from collections.abc import Iterable
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Metric, ProcessCollector
from prometheus_client.registry import Collector

from selector import Completion, Policy
from streams.call_times import CallTimes
from streams.gateway.workers import Workers


class GatewayMetrics(Collector):
    def __init__(self, workers: Workers | None) -> None:
        self.registry = CollectorRegistry()
        self._times = CallTimes()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"selector_gateway_{name}", text, labels, registry=self.registry)

        def gauge(name: str, text: str) -> Gauge:
            return Gauge(f"selector_gateway_{name}", text, registry=self.registry)

        self.calls = cache(
            counter(
                "calls",
                "It counts the calls that callers have made to the gateway, by how they were answered.",
                "api",
                "code",
            ).labels
        )
        self._attempts = cache(
            counter(
                "attempts",
                "It counts the calls that the gateway has made to providers, including fallbacks.",
                "model",
                "deployment",
                "status",
            ).labels
        )
        decisions = counter(
            "decisions", "It counts the decisions that the gateway has used, by who made them.", "decided_by"
        )
        self.decisions = {name: decisions.labels(name) for name in ("worker", "gateway")}
        self.open_calls = gauge("open_calls", "It counts the calls from callers that are under way.")
        self.reload_failed = gauge(
            "policy_reload_failed",
            "It is 1 while the policy file cannot be used, so that the last good policy stays in force.",
        )
        if workers is not None:
            gauge(
                "partitions_answering",
                "It gives the number of partitions whose worker answers. It is absent with --standalone.",
            ).set_function(lambda: len(workers.answering))
            gauge(
                "reports_waiting",
                "It counts the reports of calls that Kafka has not taken yet. It is absent with --standalone.",
            ).set_function(lambda: len(workers.reports))
            gauge(
                "reports_dropped",
                "It counts the reports of calls that were dropped because too many were waiting. It is absent with --standalone.",
            ).set_function(lambda: workers.reports.dropped)

    def collect(self) -> Iterable[Metric]:
        return self._times.families("selector_gateway_")

    def count_attempt(self, event: Completion, policy: Policy) -> None:
        if (model := policy.models.get(event.model or "")) and model.deployment(event.deployment):
            self._attempts(event.model, event.deployment, status := event.outcome()).inc()
            if status == "ok":
                self._times.add(policy, model.name, event.deployment, event)
