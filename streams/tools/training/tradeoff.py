"""Chooses the cost weight, from predictions on the validation rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from selector.trained.arrays import Floats
from streams.tools.training.evaluation import Costs, always, chosen

# The last few are for prices so close that only a large weight tells them apart.
WEIGHTS = (0.0, *(float(f"{weight:.2g}") for weight in np.geomspace(0.005, 2, 53)), 5.0, 20.0, 100.0, 1000.0)


class Point(NamedTuple):
    cost_weight: float
    cost: float
    quality: float


def frontier(expected: Floats, scores: Floats, costs: Costs) -> list[Point]:
    """Leaves out a weight at which the quality is unknown."""
    every = ((weight, chosen(expected, costs, weight)) for weight in WEIGHTS)
    points = [Point(weight, each.cost(costs).of(), each.quality(scores).of()) for weight, each in every]
    return [point for point in points if not np.isnan(point.quality)]


def matched_cost(expected: Floats, scores: Floats, costs: Costs, best: int) -> float | None:
    """The least cost at which any weight reaches the best single model's quality, as a share of that model's."""
    single = always(best, scores)
    quality, cost = single.quality(scores).of(), single.cost(costs).of()
    if not cost > 0:
        return None
    reaching = [point.cost for point in frontier(expected, scores, costs) if point.quality >= quality - 1e-9]
    return min(reaching) / cost if reaching else None


@dataclass(frozen=True)
class Goal:
    """At most one of these is set."""

    cost_weight: float = 0.0
    match_best: bool = False
    budget: float | None = None  # a share of the best single model's cost

    def weight(
        self, expected: Floats, scores: Floats, costs: Costs, best: int, seed: int
    ) -> tuple[float, bool]:
        """(the cost weight, whether it meets the goal on these rows). `best` is the best single model's column."""
        if costs is None or not (self.match_best or self.budget is not None):
            return self.cost_weight, True
        if not (points := frontier(expected, scores, costs)):
            return 0.0, False
        cheapest_first = sorted(points, key=lambda point: point.cost)
        if self.budget is not None:
            limit = self.budget * always(best, scores).cost(costs).of() * (1 + 1e-9)
            if within := [point for point in cheapest_first if point.cost <= limit]:
                return max(within, key=lambda point: point.quality).cost_weight, True
            return cheapest_first[0].cost_weight, False
        single = always(best, scores).quality(scores)
        for point in (each for each in cheapest_first if each.quality >= single.of()):
            # A weight that only just matches here would fall short on new prompts half of the time.
            gain = chosen(expected, costs, point.cost_weight).quality(scores).estimate(seed, less=single)
            if gain and gain.low >= 0:
                return point.cost_weight, True
        return max(cheapest_first, key=lambda point: point.quality).cost_weight, False
