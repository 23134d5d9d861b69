"""Simple routers to compare with. They run on the engine, so they have its cooldowns and declared limits."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import exp, log
from typing import Any

from selector.algorithms.base import BaseRanker, Ranker, Ranking
from selector.config.section import Section
from selector.events import Completion, Status
from selector.policy import Policy
from selector.query import Option, Query, Seat, unit_hash
from selector.tables.deployments import DeploymentState
from selector.tables.leases import Lease

_DECAY_S = 10.0


class SeatPicker(BaseRanker[Section]):
    """Picks one deployment out of all the pool's."""

    def __init__(self) -> None:
        super().__init__(Section())

    @abstractmethod
    def pick(self, seats: list[Seat], query: Query) -> Seat: ...

    def rank(self, pool: Sequence[Option], query: Query) -> Ranking:
        seat = self.pick([seat for option in pool for seat in option.seats], query)
        winner = next(option for option in pool if any(seat is each for each in option.seats))
        return Ranking([winner], {}, "baseline", "", favoured=[seat])


def _luck(seat: Seat, query: Query) -> float:
    return unit_hash(f"{query.seed}:{query.request.request_id}:{seat.state.label}")


def _capacities(seats: list[Seat]) -> dict[str, float]:
    """Declared capacity where every deployment has one, and else weight."""
    declared = all(seat.state.spec.max_inflight for seat in seats)
    return {
        s.state.label: (declared and s.state.spec.max_inflight) or s.state.spec.weight or 1e-9 for s in seats
    }


class WeightedRandom(SeatPicker):
    def pick(self, seats: list[Seat], query: Query) -> Seat:
        capacity = _capacities(seats)
        return max(seats, key=lambda seat: -capacity[seat.state.label] / log(_luck(seat, query)))


class LeastBusy(SeatPicker):
    def pick(self, seats: list[Seat], query: Query) -> Seat:
        capacity = _capacities(seats)
        return min(
            seats, key=lambda seat: (seat.state.inflight / capacity[seat.state.label], _luck(seat, query))
        )


class Peaks:
    """A moving average of TTFT that jumps to any higher sample, and sinks while there is none."""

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

    def forget(self, key: str) -> None: ...

    def advance(self, now_s: float) -> None: ...

    def snapshot(self) -> dict[str, Any]:
        return dict(self._peaks)

    def restore(self, data: dict[str, Any]) -> None:
        self._peaks = data | self._peaks


class PeakEwma(SeatPicker):
    """Of two deployments drawn at random, the one with the lower peak latency times load."""

    estimator_kind = Peaks

    def pick(self, seats: list[Seat], query: Query) -> Seat:
        peaks = query.estimators[Peaks.__name__]
        assert isinstance(peaks, Peaks)
        pair = sorted(seats, key=lambda seat: _luck(seat, query))[:2]
        return min(
            pair, key=lambda seat: peaks.ttft_ms(seat.state.label, query.now_s) * (seat.state.inflight + 1)
        )


BASELINES: dict[str, Callable[[], SeatPicker]] = {
    "weighted-random": WeightedRandom,
    "least-busy": LeastBusy,
    "peak-ewma": PeakEwma,
}


def ranked_by(policy: Policy, ranker: Ranker) -> Policy:
    return policy.with_routes(lambda route: replace(route, ranker=ranker, probe_rate=0.0))
