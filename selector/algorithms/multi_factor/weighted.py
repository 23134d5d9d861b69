"""The weighted objective: a weighted mean of each candidate's known, normalised factors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

from selector.algorithms.base import MAX_RANKED_POOLS, Ranking
from selector.algorithms.context import LiveCandidate, RoutingContext
from selector.algorithms.multi_factor.factors import (
    ALREADY_SCALED,
    HIGHER_IS_BETTER,
    Column,
    FactorReader,
    best_covered,
)

# Adding and taking away this rounds a float to a whole number, in a fraction of the time that `round` takes.
_WHOLE = 1.5 * 2**52
# These change with the policy or a digest, not with the request. They come first in the sum.
_STEADY = ("quality", "latency")
# How one factor was scored. It gives base + (value - worst) * slope, and is always unpacked by these names:
# (factor, values as read, values as scaled, base, worst, slope, lowest value). A named tuple would cost 0.3 us.
FactorScale = tuple[str, Column, Column, float, float, float, float]


@dataclass(slots=True)
class _SteadyScores:
    """What the steady factors give each candidate of one pool. All requests share it until a latency moves."""

    latencies: Column
    revision: int  # of the latency table, when they were last seen to stand
    labels: list[str]
    sums: list[float]
    scales: list[FactorScale]
    # The share of the weights that each candidate has values for. None while all have all.
    known_shares: list[float] | None
    gains: dict[int, dict[str, float]] = field(default_factory=dict)  # by position, as they are needed


def _add(
    factor: str, share: float, column: list[Any], by_ratio: bool, sums: list[float], scales: list[FactorScale]
) -> bool:
    """Add one factor to the sums and the scales. Returns whether every candidate has a value for it."""
    is_whole = factor == "load" or None not in column
    known = sorted(column if is_whole else [value for value in column if value is not None])
    if not known:
        return False
    scaled, low, high = column, known[0], known[-1]  # sorting is quicker than min and max
    if factor in ALREADY_SCALED:
        base, worst, slope = 0.0, 0.0, share
    elif by_ratio:
        scaled, base, worst, slope = _ratios(factor, column, low, high), 0.0, 0.0, share
    elif high - low < 1e-300:
        base, worst, slope = share / 2, low, 0.0
    elif factor in HIGHER_IS_BETTER:
        base, worst, slope = 0.0, low, share / (high - low)
    else:
        base, worst, slope = 0.0, high, share / (low - high)
    scales.append((factor, column, scaled, base, worst, slope, low))
    position = 0
    for value in scaled:
        if value is not None:
            sums[position] += base + (value - worst) * slope
        position += 1  # noqa: SIM113 (`enumerate` is slower)
    return is_whole


def _gains(
    scales: list[FactorScale], position: int, scale: float, gains: dict[str, float]
) -> dict[str, float]:
    for factor, _, scaled, base, worst, slope, _ in scales:
        if (value := scaled[position]) is not None:
            gains[factor] = ((base + (value - worst) * slope) * scale + _WHOLE - _WHOLE) / 1e4
    return gains


class Weighted:
    """Owns only a bounded cache, which never changes a result."""

    def __init__(self, shares: Mapping[str, float], factors: FactorReader, by_ratio: bool) -> None:
        self._steady = [each for each in shares.items() if each[0] in _STEADY]
        self._changing = [each for each in shares.items() if each[0] not in _STEADY]
        self._reads_latency = "latency" in shares
        self._factors = factors
        self._by_ratio = by_ratio
        self._by_pool: dict[tuple[LiveCandidate, ...], _SteadyScores] = {}

    def rank(self, pool: Sequence[LiveCandidate], context: RoutingContext) -> Ranking:
        steady = self._by_pool.get(pool := tuple(pool))
        if steady is None or steady.revision != context.tables.latency.revision:
            steady = self._steady_scores(pool, steady, context)
        values, known_shares, labels = steady.sums.copy(), steady.known_shares, steady.labels
        scales: list[FactorScale] = []
        for factor, share in self._changing:
            column = context.costs(pool) if factor == "cost" else self._factors.column(factor, pool, context)
            if not _add(factor, share, column, self._by_ratio, values, scales):
                known_shares = _less(known_shares, column, share)
        if known_shares:
            values = _means(values, known_shares)
        scores, ranked = {}, [*range(len(pool))]
        for i in ranked:
            # Twelve decimals, so that scores which are equal on paper tie in floating point too.
            scores[labels[i]] = values[i] = (values[i] * 1e12 + _WHOLE - _WHOLE) / 1e12
        ranked.sort(key=values.__getitem__, reverse=True)
        if len(pool) > 1 and values[ranked[0]] == values[ranked[1]]:
            _break_tie(pool, ranked, values, steady.scales)

        # What each factor gave the winner and the runner-up or, when asked, everyone.
        contributions, all_scales = {}, steady.scales + scales
        for i in ranked if context.is_explained else ranked[:2]:
            if known_shares:
                scale = 1e4 / known_shares[i] if known_shares[i] > 1e-12 else 0.0
                contributions[labels[i]] = _gains(all_scales, i, scale, {})
                continue
            if (gains := steady.gains.get(i)) is None:
                gains = steady.gains[i] = _gains(steady.scales, i, 1e4, {})
            contributions[labels[i]] = _gains(scales, i, 1e4, gains.copy())
        order = itemgetter(*ranked)(pool) if len(pool) > 1 else pool
        about = _about_the_cheapest(pool, all_scales, ranked[0], context)
        message = f"{order[0].label} has the highest weighted score{about}."
        return Ranking(order, scores, "weighted_score", message, {"contributions": contributions})

    def _steady_scores(
        self, pool: tuple[LiveCandidate, ...], held: _SteadyScores | None, context: RoutingContext
    ) -> _SteadyScores:
        latencies = self._factors.latencies(pool) if self._reads_latency else []
        revision = context.tables.latency.revision
        if held and held.latencies == latencies:
            held.revision = revision
            return held
        labels = held.labels if held else [candidate.label for candidate in pool]
        steady = _SteadyScores(latencies, revision, labels, [0.0] * len(pool), [], None)
        for factor, share in self._steady:
            column = latencies if factor == "latency" else self._factors.column(factor, pool, context)
            if not _add(factor, share, column, self._by_ratio, steady.sums, steady.scales):
                steady.known_shares = _less(steady.known_shares, column, share)
        if not held and len(self._by_pool) >= MAX_RANKED_POOLS:
            self._by_pool.clear()
        self._by_pool[pool] = steady
        return steady


def _less(known_shares: list[float] | None, column: Column, share: float) -> list[float]:
    before = known_shares or [1.0] * len(column)
    return [before[i] - share if value is None else before[i] for i, value in enumerate(column)]


def _means(sums: list[float], known_shares: list[float]) -> list[float]:
    return [sums[i] / share if share > 1e-12 else 0.0 for i, share in enumerate(known_shares)]


def _break_tie(
    pool: Sequence[LiveCandidate], ranked: list[int], values: list[float], scales: list[FactorScale]
) -> None:
    if any(factor == "quality" for factor, *_ in scales):
        leader = best_covered([pool[i] for i in ranked if values[i] == values[ranked[0]]])
        ranked.sort(key=lambda i: pool[i] is not leader)


def _ratios(factor: str, column: Column, low: float, high: float) -> Column:
    """Each value against the best, so that 100 ms against 101 ms is 1 against 0.99."""
    if factor in HIGHER_IS_BETTER:
        return [
            None if v is None else 1.0 if v == high else max(0.0, v) / high if high > 0 else 0.0
            for v in column
        ]
    counted_in = (
        1 if factor == "load" else 0
    )  # with this request, so that idle against one call is 1 against 1/2
    return [None if v is None else 1.0 if v == low else (low + counted_in) / (v + counted_in) for v in column]


def _about_the_cheapest(
    pool: Sequence[LiveCandidate], scales: list[FactorScale], best: int, context: RoutingContext
) -> str:
    lowest: float | None
    for scale in scales:
        if scale[0] == "cost":
            _, costs, _, _, _, _, lowest = scale
            break
    else:
        costs = context.costs(pool)
        lowest = min([cost for cost in costs if cost is not None], default=None)
    if costs[best] is None or costs[best] == lowest:
        return ""
    rival, behind = costs.index(lowest), []
    for factor, column, _, _, _, _, _ in scales:
        theirs, winners = column[rival], column[best]
        if theirs is None or winners is None or theirs == winners:
            continue
        if (theirs < winners) == (factor in HIGHER_IS_BETTER):
            behind.append(factor)
    return f"; {pool[rival].label} is cheaper but {'behind on ' + ' and '.join(behind) if behind else 'no higher'}"
