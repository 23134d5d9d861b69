"""`latency_aware`: the lowest observed latency wins."""

from collections.abc import Iterator, Sequence
from typing import cast

from selector.algorithms.base import BaseRanker, Ranking
from selector.algorithms.context import LiveCandidate, RoutingContext
from selector.schema.section import KeyPath, Percentile, Section

# Keeps the ratios finite when a percentile is 0.
_FLOOR_MS = 1e-6


class LatencyAwareSettings(Section):
    tpot_percentile: Percentile | None = None
    """This is the percentile of the time for each output token that is compared. Give this, `ttft_percentile`
    or both."""
    ttft_percentile: Percentile | None = None
    """This is the percentile of the time to the first token that is compared."""
    description: str | None = None
    """This is a note for people."""


class LatencyAware(BaseRanker[LatencyAwareSettings]):
    """The score is the mean, over the configured metrics, of the value divided by the pool's lowest."""

    settings_model = LatencyAwareSettings
    default_probe_rate = 0.02
    compares_telemetry = True

    def __init__(self, settings: LatencyAwareSettings) -> None:
        super().__init__(settings)
        wanted = (("tpot", settings.tpot_percentile), ("ttft", settings.ttft_percentile))
        self._keys = [(metric, percentile) for metric, percentile in wanted if percentile]
        self.tpot_percentile = settings.tpot_percentile or 95
        self.ttft_percentile = settings.ttft_percentile or 95

    def faults(self) -> Iterator[tuple[KeyPath, str]]:
        if not self._keys:
            yield (), "needs tpot_percentile, ttft_percentile or both"

    def is_unmeasured(self, candidate: LiveCandidate) -> bool:
        return any(candidate.latency[key] is None for key in self._keys)

    def merit(self, score: float | None) -> float:
        return 1 / score if score else 0.0

    def rank(self, pool: Sequence[LiveCandidate], context: RoutingContext) -> Ranking:
        measured = [candidate for candidate in pool if not self.is_unmeasured(candidate)]
        if not measured:
            message = f"No candidate has latency samples, so {pool[0].label} is taken in declared order."
            return Ranking(pool, {}, "no_latency_data", message)
        scores = {candidate.label: 0.0 for candidate in measured}
        for key in self._keys:
            values_ms = [max(cast(float, candidate.latency[key]), _FLOOR_MS) for candidate in measured]
            lowest_ms = min(values_ms)
            for candidate, value_ms in zip(measured, values_ms, strict=True):
                scores[candidate.label] += value_ms / lowest_ms / len(self._keys)
        order = sorted(pool, key=lambda candidate: scores.get(candidate.label, float("inf")))
        return Ranking(order, scores, "lowest_latency", f"{order[0].label} has the lowest observed latency.")
