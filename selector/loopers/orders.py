"""The order in which a cascade climbs its pool, and how a round's calls are shared over one."""

from collections.abc import Sequence
from math import inf
from random import Random
from statistics import fmean
from typing import Literal

from selector.loopers.base import Member

Order = Literal["size", "small_to_large", "declared", "cost", "automix"]
Distribution = Literal["weighted", "equal", "round_robin", "first_only"]


def in_order(pool: Sequence[Member], order: Order, tradeoff: float) -> list[Member]:
    """Ties keep the declared order."""
    rates = [member.candidate.model.price.prompt for member in pool]
    if order == "declared":
        return list(pool)
    if order == "cost":
        keys = [inf if rate is None else rate for rate in rates]
    elif order == "automix":
        prices, merits = _or_average(rates), _or_average([member.candidate.merit for member in pool])
        top, spread = max(prices), (max(prices) - min(prices)) or 1.0
        keys = [
            (1 - tradeoff) * merit + tradeoff * (top - price) / spread
            for merit, price in zip(merits, prices, strict=True)
        ]
    else:
        keys = [member.candidate.model.billions or 0.0 for member in pool]
    return [pool[position] for position in sorted(range(len(pool)), key=keys.__getitem__)]


def _or_average(values: list[float | None]) -> list[float]:
    average = fmean([value for value in values if value is not None] or [0.0])
    return [average if value is None else value for value in values]


def distribute(pool: Sequence[Member], calls: int, how: Distribution, seed: int) -> list[Member]:
    if how in ("first_only", "round_robin"):
        return [pool[0 if how == "first_only" else n % len(pool)] for n in range(calls)]
    weights = [max(member.candidate.weight, 0.0) for member in pool]
    if how == "equal" or not any(weights):
        weights = [1.0] * len(pool)
    shares = [calls * weight / sum(weights) for weight in weights]
    by_remainder = sorted(range(len(pool)), key=lambda n: -round(shares[n] % 1, 9))
    lucky = by_remainder[: calls - sum(map(int, shares))]
    members = [member for n, member in enumerate(pool) for _ in range(int(shares[n]) + (n in lucky))]
    Random(seed).shuffle(members)
    return members
