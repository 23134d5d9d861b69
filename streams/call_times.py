"""Histograms of how long calls took. All processes have the same buckets, so their counts can be summed."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import Metric
from prometheus_client.core import HistogramMetricFamily

from selector import Completion, Policy

TTFT_BUCKETS_S = (0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 1.0, 1.5, 2.5, 5.0, 10.0, 30.0, 60.0)
TPOT_BUCKETS_S = (0.0025, 0.005, 0.01, 0.015, 0.02, 0.03, 0.05, 0.075, 0.1, 0.2, 0.5, 1.0)
DURATION_BUCKETS_S = (0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 40.0, 80.0, 160.0, 320.0, 640.0)
# In the order of `Completion.latencies_ms`.
_KINDS = (
    ("ttft_seconds", "It measures the time to the first token (TTFT) of successful calls.", TTFT_BUCKETS_S),
    (
        "tpot_seconds",
        "It measures the time for each further token (TPOT) of successful calls.",
        TPOT_BUCKETS_S,
    ),
    ("call_duration_seconds", "It measures the whole time of successful calls.", DURATION_BUCKETS_S),
)


class _Histogram:
    __slots__ = ("bounds_s", "counts", "sum_s")

    def __init__(self, bounds_s: tuple[float, ...]) -> None:
        self.bounds_s, self.counts, self.sum_s = bounds_s, [0] * (len(bounds_s) + 1), 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(self.bounds_s, seconds)] += 1
        self.sum_s += seconds


class CallTimes:
    """Owns three histograms for each backend of the policy. A pool's replicas keep changing, and so count together."""

    def __init__(self) -> None:
        self._policy: Policy | None = None
        self._by_backend: dict[tuple[str, str | None], list[_Histogram]] = {}

    def add(self, policy: Policy, model: str, deployment: str | None, event: Completion) -> None:
        """For a call that succeeded. A time that it did not report is left out."""
        if policy is not self._policy:
            self._adopt(policy)
        if (histograms := self._by_backend.get((model, deployment))) is None:
            if (spec := policy.models.get(model)) is None:
                return
            backend = spec.deployment(deployment)
            key = model, backend.name if backend else None
            if (histograms := self._by_backend.get(key)) is None:
                histograms = self._by_backend[key] = [_Histogram(bounds_s) for *_, bounds_s in _KINDS]
        ttft_ms, tpot_ms, duration_ms = event.latencies_ms()
        if ttft_ms is not None:
            histograms[0].add(ttft_ms / 1000)
        if tpot_ms is not None:
            histograms[1].add(tpot_ms / 1000)
        if duration_ms is not None:
            histograms[2].add(duration_ms / 1000)

    def _adopt(self, policy: Policy) -> None:
        self._policy = policy
        self._by_backend = {
            (model, backend): histograms
            for (model, backend), histograms in self._by_backend.items()
            if model in policy.models and (backend is None or policy.models[model].deployment(backend))
        }

    def families(self, prefix: str) -> Iterator[Metric]:
        for n, (name, text, bounds_s) in enumerate(_KINDS):
            family = HistogramMetricFamily(prefix + name, text, labels=["model", "deployment"])
            edges = [*map(str, bounds_s), "+Inf"]
            for (model, backend), histograms in self._by_backend.items():
                buckets = list(zip(edges, accumulate(histograms[n].counts), strict=True))
                family.add_metric([model, backend or ""], buckets, histograms[n].sum_s)
            yield family
