"""The weighted objective: a weighted mean of each candidate's known, normalised factors."""

from collections.abc import Mapping, Sequence
from typing import cast

from selector.algorithms.base import Ranking
from selector.algorithms.multi_factor.factors import HIGHER_IS_BETTER, FactorReader, best_covered, leading
from selector.query import Option, Query


def rank_weighted(
    pool: Sequence[Option], query: Query, shares: Mapping[str, float], factors: FactorReader
) -> Ranking:
    positions = range(len(pool))
    sums = [0.0] * len(pool)
    known_shares = [1.0] * len(pool)
    compares_quality = False
    for factor, share in shares.items():
        column = factors.column(factor, pool, query)
        known = cast(list[float], column)
        if None in column:
            known = [value for value in column if value is not None]
            for position in positions:
                if column[position] is None:
                    known_shares[position] -= share
            if not known:
                continue
        compares_quality = compares_quality or factor == "quality"
        low, high = min(known), max(known)
        # share * utility, as a line through the worst value. Equal values are worth half.
        base, worst, slope = share / 2, low, 0.0
        if high > low:
            worst, best = (low, high) if factor in HIGHER_IS_BETTER else (high, low)
            base, slope = 0.0, share / (best - worst)
        for position in positions:
            if (value := column[position]) is not None:
                sums[position] += base + (value - worst) * slope

    # Twelve decimals, so that scores which are equal on paper tie in floating point too.
    values = [
        (sums[i] / known_shares[i] * 1e12 + 0.5) // 1 / 1e12 if known_shares[i] > 1e-12 else 0.0
        for i in positions
    ]
    scores = {pool[i].label: values[i] for i in positions}
    order = [pool[i] for i in sorted(positions, key=values.__getitem__, reverse=True)]
    top = scores[order[0].label]
    if compares_quality and values.count(top) > 1:
        order = leading(best_covered(order[: values.count(top)]), order)
    return Ranking(order, scores, "weighted_score", f"{order[0].label} has the highest weighted score.")
