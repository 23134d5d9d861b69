"""Simple routers to compare with. They run on the engine, so they have its cooldowns and declared limits."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import exp, log
from typing import Any, ClassVar

from selector.algorithms.base import BaseRanker, Ranker, Ranking
from selector.algorithms.context import Endpoint, LiveCandidate, RoutingContext, unit_hash
from selector.model.events import Completion, Status
from selector.policy import Policy
from selector.schema.section import Section
from selector.tables.deployments import DeploymentState
from selector.tables.leases import Lease, LeaseEnd

_DECAY_S = 10.0


class EndpointPicker(BaseRanker[Section]):
    """Picks one deployment out of all the pool's."""

    def __init__(self) -> None:
        super().__init__(Section())

    @abstractmethod
    def pick(self, endpoints: list[Endpoint], context: RoutingContext) -> Endpoint: ...

    def rank(self, pool: Sequence[LiveCandidate], context: RoutingContext) -> Ranking:
        endpoint = self.pick([endpoint for candidate in pool for endpoint in candidate.endpoints], context)
        winner = next(
            candidate for candidate in pool if any(endpoint is each for each in candidate.endpoints)
        )
        return Ranking([winner], {}, "baseline", "", favoured=[endpoint])


def tie_break(endpoint: Endpoint, context: RoutingContext) -> float:
    return unit_hash(f"{context.seed}:{context.request.request_id}:{endpoint.state.label}")


def _capacities(endpoints: list[Endpoint]) -> dict[str, float]:
    """Declared capacity where every deployment has one, and else weight."""
    declared = all(endpoint.state.spec.max_inflight for endpoint in endpoints)
    return {
        s.state.label: (declared and s.state.spec.max_inflight) or s.state.spec.weight or 1e-9
        for s in endpoints
    }


class WeightedRandom(EndpointPicker):
    def pick(self, endpoints: list[Endpoint], context: RoutingContext) -> Endpoint:
        capacity = _capacities(endpoints)
        return max(
            endpoints,
            key=lambda endpoint: -capacity[endpoint.state.label] / log(tie_break(endpoint, context)),
        )


class LeastBusy(EndpointPicker):
    def pick(self, endpoints: list[Endpoint], context: RoutingContext) -> Endpoint:
        capacity = _capacities(endpoints)
        return min(
            endpoints,
            key=lambda endpoint: (
                endpoint.state.inflight / capacity[endpoint.state.label],
                tie_break(endpoint, context),
            ),
        )


class Peaks:
    """A moving average of TTFT that jumps to any higher sample, and sinks while there is none."""

    checkpoint_key: ClassVar[str] = "Peaks"

    def __init__(self) -> None:
        self._peaks: dict[str, tuple[float, float]] = {}

    def ttft_ms(self, label: str, now_s: float) -> float:
        value_ms, at_s = self._peaks.get(label, (500.0, now_s))
        return value_ms * exp(min(0.0, at_s - now_s) / _DECAY_S)

    def observe(
        self, key: str, event: Completion, status: Status, deployment: DeploymentState, at_s: float
    ) -> None:
        if (sample_ms := event.duration_ms if status == "timeout" else event.ttft_ms) is not None:
            value_ms, then_s = self._peaks.get(deployment.label, (sample_ms, at_s))
            kept = exp(min(0.0, then_s - at_s) / _DECAY_S)
            self._peaks[deployment.label] = max(sample_ms, kept * value_ms + (1 - kept) * sample_ms), at_s

    def picked(self, key: str, lease: Lease, deployment: DeploymentState) -> None: ...

    def closed(self, key: str, end: LeaseEnd) -> None: ...

    def advance(self, now_s: float) -> None: ...

    def snapshot(self) -> dict[str, Any]:
        return dict(self._peaks)

    def restore(self, data: dict[str, Any]) -> None:
        self._peaks = data | self._peaks


class PeakEwma(EndpointPicker):
    """Of two deployments drawn at random, the one with the lower peak latency times load."""

    estimator_kind = Peaks

    def pick(self, endpoints: list[Endpoint], context: RoutingContext) -> Endpoint:
        peaks = context.estimator(Peaks)
        pair = sorted(endpoints, key=lambda endpoint: tie_break(endpoint, context))[:2]
        return min(
            pair,
            key=lambda endpoint: (
                peaks.ttft_ms(endpoint.state.label, context.now_s) * (endpoint.state.inflight + 1)
            ),
        )


BASELINES: dict[str, Callable[[], EndpointPicker]] = {
    "weighted-random": WeightedRandom,
    "least-busy": LeastBusy,
    "peak-ewma": PeakEwma,
}


def ranked_by(policy: Policy, ranker: Ranker) -> Policy:
    return policy.with_routes(lambda route: replace(route, ranker=ranker, probe_rate=0.0, adaptation=None))
