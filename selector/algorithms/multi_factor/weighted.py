"""The weighted objective: a weighted mean of each candidate's known, normalised factors."""

from collections.abc import Mapping, Sequence
from typing import Any

from selector.algorithms.base import Ranking
from selector.algorithms.multi_factor.factors import (
    ALREADY_SCALED,
    HIGHER_IS_BETTER,
    Column,
    FactorReader,
    best_covered,
)
from selector.query import Option, Query

# Adding and taking away this rounds a float to a whole number, in a fraction of the time that `round` takes.
_WHOLE = 1.5 * 2**52
# A factor gives base + (value - worst) * slope: (factor, values, base, worst, slope).
Line = tuple[str, Column, float, float, float]


def rank_weighted(
    pool: Sequence[Option], query: Query, shares: Mapping[str, float], factors: FactorReader, by_ratio: bool
) -> Ranking:
    positions = range(len(pool))
    sums = [0.0] * len(pool)
    known_shares: list[float] | None = None
    columns = {}
    lines: list[Line] = []
    for factor, share in shares.items():
        column: list[Any] = factors.column(factor, pool, query)
        known = column
        if None in column:
            before = known_shares or [1.0] * len(pool)
            known_shares = [before[i] - share if column[i] is None else before[i] for i in positions]
            if not (known := [value for value in column if value is not None]):
                continue
        known = sorted(known)  # quicker than min and max
        low, high = known[0], known[-1]
        columns[factor] = column
        if factor in ALREADY_SCALED:
            base, worst, slope = 0.0, 0.0, share
        elif by_ratio:
            column, base, worst, slope = _ratios(factor, column, low, high), 0.0, 0.0, share
        elif high - low < 1e-300:
            base, worst, slope = share / 2, low, 0.0
        elif factor in HIGHER_IS_BETTER:
            base, worst, slope = 0.0, low, share / (high - low)
        else:
            base, worst, slope = 0.0, high, share / (low - high)
        lines.append((factor, column, base, worst, slope))
        for position in positions:
            if (value := column[position]) is not None:
                sums[position] += base + (value - worst) * slope

    if known_shares is not None:
        sums = [sums[i] / known_shares[i] if known_shares[i] > 1e-12 else 0.0 for i in positions]
    # Twelve decimals, so that scores which are equal on paper tie in floating point too.
    values = [(total * 1e12 + _WHOLE - _WHOLE) / 1e12 for total in sums]
    ranked = sorted(positions, key=values.__getitem__, reverse=True)
    if "quality" in columns and len(pool) > 1 and values[ranked[0]] == values[ranked[1]]:
        leader = best_covered([pool[i] for i in ranked if values[i] == values[ranked[0]]])
        ranked.sort(key=lambda i: pool[i] is not leader)
    order, scores = [pool[i] for i in ranked], {pool[i].label: values[i] for i in positions}
    about = _about_the_cheapest(pool, columns, ranked[0], query)
    ranking = Ranking(
        order, scores, "weighted_score", f"{order[0].label} has the highest weighted score{about}."
    )
    # What each factor gave the winner and the runner-up or, when asked, everyone.
    ranking.contributions = {
        pool[i].label: _contributions(lines, i, known_shares[i] if known_shares else 1.0)
        for i in (ranked if query.request.explain or query.request.preview else ranked[:2])
    }
    return ranking


def _contributions(lines: list[Line], position: int, known_share: float) -> dict[str, float]:
    given, scale = {}, 1e4 / known_share if known_share > 1e-12 else 0.0
    for factor, column, base, worst, slope in lines:
        if (value := column[position]) is not None:
            given[factor] = ((base + (value - worst) * slope) * scale + _WHOLE - _WHOLE) / 1e4
    return given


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
    pool: Sequence[Option], columns: Mapping[str, Column], best: int, query: Query
) -> str:
    costs: list[Any] = columns.get("cost") or query.costs(pool)
    if (ours := costs[best]) is None:
        return ""
    lowest = min([cost for cost in costs if cost is not None])
    if lowest == ours:
        return ""
    cheapest, behind = costs.index(lowest), []
    for factor, column in columns.items():
        theirs, winners = column[cheapest], column[best]
        if theirs is None or winners is None or theirs == winners:
            continue
        if (theirs < winners) == (factor in HIGHER_IS_BETTER):
            behind.append(factor)
    return f"; {pool[cheapest].label} is cheaper but {'behind on ' + ' and '.join(behind) if behind else 'no higher'}"
