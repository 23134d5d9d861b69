"""A job runner's Prometheus metrics. Every label comes from the policy or from our own codes."""

from collections import Counter
from collections.abc import Iterable, Iterator

import orjson
from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.registry import Collector

from streams.metrics import Row, counter, gauge
from streams.runner.observed import ObservedConsumer
from streams.runner.policies import Policies


class RunnerMetrics(Collector):
    """Owns what the probes and metrics report. The service fills it in as the runner starts."""

    def __init__(self, policies: Policies, max_jobs: int) -> None:
        self.consumers: dict[str, ObservedConsumer] = {}  # by the kind of job
        self.is_stopping = False
        self._policies, self._max_jobs = policies, max_jobs
        self._results: Counter[str] = Counter(ok=0, error=0)  # a rate misses the first of a new series
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def problem(self) -> str | None:
        """Why the runner is not ready."""
        if self.is_stopping:
            return "It is stopping."
        if not self.consumers:
            return "It is connecting to Kafka."
        return next(filter(None, (consumer.problem() for consumer in self.consumers.values())), None)

    def count_result(self, value: bytes) -> None:
        self._results[orjson.loads(value)["status"]] += 1

    def collect(self) -> Iterable[Metric]:
        yield counter(
            "runner_results", "It counts the results that the runner has written.", "status", self._results
        )
        for name, text, labels, values in self._gauges():
            yield gauge(f"runner_{name}", text, labels, values)

    def _gauges(self) -> Iterator[Row]:
        loads = {
            (kind, partition): load
            for kind, consumer in self.consumers.items()
            for partition, load in consumer.loads().items()
        }
        yield "ready", "It is 1 while the runner serves its partitions.", "", {(): self.problem() is None}
        yield (
            "policy_info",
            "It is always 1, and its label names the policy in force.",
            "version",
            {self._policies.policy.version: 1},
        )
        failed = self._policies.reload_error is not None
        yield (
            "policy_reload_failed",
            "It is 1 while the policy file cannot be used, so that the last good policy stays in force.",
            "",
            {(): failed},
        )
        yield (
            "max_jobs",
            "It gives the most jobs with a result that may be under way at once, as --max-jobs sets it.",
            "",
            {(): self._max_jobs},
        )
        running = {key: load.running_jobs for key, load in loads.items()}
        yield "jobs_running", "It counts the jobs that are under way.", "kind partition", running
        waiting = {key: load.waiting_jobs for key, load in loads.items()}
        yield (
            "jobs_waiting",
            "It counts the jobs that were read, and that wait for a free place or for room under a limit.",
            "kind partition",
            waiting,
        )
        oldest = {key: load.oldest_wait_s for key, load in loads.items()}
        yield (
            "oldest_wait_seconds",
            "It gives the age of the oldest waiting job. It is 0 if none waits.",
            "kind partition",
            oldest,
        )
        lag = {
            key: load.unread_records + load.waiting_jobs
            for key, load in loads.items()
            if load.unread_records is not None
        }
        yield (
            "lag_records",
            "It counts the waiting jobs, together with the records that the runner has not read yet.",
            "kind partition",
            lag,
        )
