"""Between stages 6 and 7: now and then, send a request to a candidate that would not have won.

Without that, a candidate that was slow or never measured could never be measured again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf

from selector.algorithms.base import Ranking
from selector.decision import Decision
from selector.policy import Route
from selector.query import Option, Query, Seat
from selector.stages.placement import place

# An unmeasured candidate whose calls never give a sample costs one request in this time.
COLD_RETRY_S = 5.0
_MOST_SAVED = 3.0  # probes


@dataclass(slots=True)
class Prober:
    """One route's probes. They are counted out, not drawn, so `probe_rate` is an exact bound."""

    route: Route
    credit: float = 0.0
    picked_s: dict[str, float] = field(default_factory=dict)

    def choose(self, ranking: Ranking, too_slow: Sequence[Option], now_s: float) -> Option | None:
        """For an algorithm that plans its probes, the option is limited to the one seat to be measured."""
        affordable = self.credit + self.route.probe_rate >= 1 - 1e-9
        if ranking.plans_probes:
            return ranking.probe[0].limited_to([ranking.probe[1]]) if ranking.probe and affordable else None
        for option in ranking.order[1:]:
            rested = self._last_picked_s(option) + COLD_RETRY_S <= now_s
            if rested and not option.state.inflight and self.route.ranker.is_unmeasured(option):
                # With no data at all, the first candidate gets its own turn first.
                return option if ranking.scores or ranking.order[0].label in self.picked_s else None
        if not affordable:
            return None
        return min([*ranking.order[1:], *ranking.probeable, *too_slow], key=self._last_picked_s, default=None)

    def record(self, option: Option, probed: bool, now_s: float) -> None:
        self.picked_s[option.label] = now_s
        self.credit = min(_MOST_SAVED, max(0.0, self.credit + self.route.probe_rate - probed))

    def _last_picked_s(self, option: Option) -> float:
        return self.picked_s.get(option.label, -inf)


def seat_probe(
    probe: Option,
    winner: Option,
    ranked: Sequence[Option],
    too_slow: Sequence[Option],
    query: Query,
    decision: Decision,
) -> tuple[Option, Seat, str]:
    """The option that takes the winner's place, its seat, and the rule that chose the seat."""
    decision["reason"] = "probe"
    decision["message"] = f"{probe.label} is probed to measure it; {winner.label} ranked first."
    decision["degraded"] = probe in too_slow
    seat, rule = place(probe, query)
    # Only what passed every stage may be a fallback, and so not the other seats of a loser.
    taken = next((option for option in ranked if option.label == probe.label), probe.limited_to([seat]))
    return taken, seat, "probe" if len(probe.seats) < len(taken.seats) else rule
