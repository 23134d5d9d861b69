"""Simulated deployments: slots, a first-come queue, and incidents."""

from bisect import bisect_right, insort
from collections.abc import Iterator, Sequence
from math import exp
from random import Random
from statistics import NormalDist
from typing import NamedTuple

from selector.algorithms.context import unit_hash
from selector.analysis.simulation.scenario import Incident, Provider, Scenario
from selector.model.events import MAX_PREFIX_HASHES, Status

ERROR_S = 0.1
_NORMAL = NormalDist()
# For each block of a prompt, the tokens up to its end and an id of all those tokens. The last is the whole prompt.
Prefixes = tuple[tuple[int, int | str], ...]


class Arrival(NamedTuple):
    at_s: float
    input_tokens: int
    output_tokens: int
    prefix_key: str | None = None
    prefixes: Prefixes = ()

    def prefix_hashes(self) -> list[tuple[int, int | str]] | None:
        """As many as a request may carry. The stride is a power of two, so that prompts still share some."""
        if not self.prefixes:
            return None
        stride = 1 << ((len(self.prefixes) - 1) // MAX_PREFIX_HASHES).bit_length()
        return [*self.prefixes[stride - 1 : -1 : stride], self.prefixes[-1]]


class Sample(NamedTuple):
    ttft_ms: float
    tpot_ms: float


class CallOutcome(NamedTuple):
    """What becomes of a call. A server with slots knows as soon as it is sent."""

    status: Status
    ends_s: float
    ttft_ms: float | None = None
    retry_after_ms: float | None = None
    holds_slot: bool = False
    cached_tokens: int | None = None  # None from a server without a cache
    reports_cached_tokens: bool = False


def draw_size(median: int, draw: Random) -> int:
    return max(1, round(median * draw.lognormvariate(0, 0.7)))


def random_arrivals(scenario: Scenario, seed: int) -> Iterator[Arrival]:
    settings, draw, at_s = scenario.arrivals, Random(seed), 0.0
    while (at_s := at_s + draw.expovariate(settings.rate)) < scenario.seconds:
        yield Arrival(at_s, draw_size(settings.input_tokens, draw), draw_size(settings.output_tokens, draw))


def draw_sample(provider: Provider, samples: Sequence[Sample], luck: float) -> Sample:
    if samples:
        return samples[int(luck * len(samples))]
    scatter = exp(provider.scatter * _NORMAL.inv_cdf(luck))
    return Sample(provider.ttft_ms * scatter, provider.tpot_ms * scatter**0.3)


def incidents_hitting(
    incidents: Sequence[Incident], label: str, name: str, now_s: float
) -> Iterator[Incident]:
    for incident in incidents:
        if incident.from_s <= now_s < incident.to_s and unit_hash(f"{name}:{label}:hit") <= incident.share:
            yield incident


def failure_of(incident: Incident, now_s: float, timeout_s: float) -> CallOutcome | None:
    if incident.kind == "errors":
        return CallOutcome("server_error", now_s + ERROR_S)
    if incident.kind == "throttle":
        return CallOutcome("rate_limited", now_s + ERROR_S, retry_after_ms=incident.retry_after_ms)
    return CallOutcome("timeout", now_s + timeout_s) if incident.kind == "hang" else None


class Server:
    """Owns one simulated deployment's queue."""

    def __init__(
        self,
        label: str,
        provider: Provider,
        samples: Sequence[Sample],
        incidents: Sequence[Incident],
        timeout_s: float,
    ) -> None:
        self._label = label
        self._provider = provider
        self._samples = samples
        self._incidents = incidents
        self._timeout_s = timeout_s
        self._ends_s: list[float] = []

    def foresee(self, arrival: Arrival, name: str) -> CallOutcome:
        """Its random draws are seeded by `name`, so every router meets the same luck on the same deployment."""
        provider, now_s = self._provider, arrival.at_s
        slots, factor = provider.slots, 1.0
        for incident in incidents_hitting(self._incidents, self._label, name, now_s):
            if failure := failure_of(incident, now_s, self._timeout_s):
                return failure
            slots, factor = (
                (incident.slots, factor) if incident.kind == "slots" else (slots, factor * incident.factor)
            )

        del self._ends_s[: bisect_right(self._ends_s, now_s)]
        start_s = now_s
        if slots is not None and len(self._ends_s) >= slots:
            if provider.queue_limit is not None and len(self._ends_s) - slots >= provider.queue_limit:
                return CallOutcome("rate_limited", now_s + ERROR_S)
            start_s = self._ends_s[-slots]
        sample = draw_sample(provider, self._samples, unit_hash(f"{name}:{self._label}"))
        prefill_ms = provider.prefill_ms_per_1k_tokens * arrival.input_tokens / 1000
        ttft_s = start_s - now_s + factor * (sample.ttft_ms + prefill_ms) / 1000
        if ttft_s > self._timeout_s:
            return CallOutcome("timeout", now_s + self._timeout_s)
        writing_s = factor * sample.tpot_ms * max(0, arrival.output_tokens - 1) / 1000
        return CallOutcome("ok", now_s + ttft_s + writing_s, ttft_s * 1000, holds_slot=True)

    def accept(self, arrival: Arrival, name: str) -> CallOutcome:
        fate = self.foresee(arrival, name)
        if fate.holds_slot:
            insort(self._ends_s, fate.ends_s)
        return fate
