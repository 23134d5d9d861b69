"""The rankings that several algorithms end in."""

from collections.abc import Mapping, Sequence
from math import inf

from selector.algorithms.base import Ranking
from selector.query import Option


def fallback(pool: Sequence[Option], reason: str, why: str) -> Ranking:
    """Declared order, and no scores: none were earned."""
    return Ranking(pool, {}, reason, f"{why}, so {pool[0].label} is taken in declared order.")


def alone(pool: Sequence[Option]) -> Ranking:
    return Ranking(pool, {}, "only_candidate", f"{pool[0].label} is the only eligible candidate.")


def by_score(pool: Sequence[Option], scores: Mapping[str, float], reason: str, praise: str) -> Ranking:
    """Highest first. Ties keep the pool's order, and options without a score come last."""
    order = sorted(pool, key=lambda option: -scores.get(option.label, -inf))
    if len(scores) > 1 and len(set(scores.values())) == 1:
        reason, praise = "tie", "is the first of candidates that all score the same"
    return Ranking(order, dict(scores), reason, f"{order[0].label} {praise}.")


def prompt_rates(pool: Sequence[Option]) -> list[float]:
    """An unknown rate counts as the dearest known, never as free."""
    rates = [option.price.prompt for option in pool]
    dearest = max((rate for rate in rates if rate is not None), default=0.0)
    return [dearest if rate is None else rate for rate in rates]
