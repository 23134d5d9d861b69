"""Raw factor values, and the tie-break that both objectives share."""

from collections.abc import Sequence

from selector.explain import health_of
from selector.query import Option, Query

ALREADY_SCALED = frozenset({"health", "cache_affinity"})
HIGHER_IS_BETTER = ALREADY_SCALED | {"quality"}
Column = list[float | None]


class FactorReader:
    def __init__(self, metric: str, percentile: int) -> None:
        self.latency_key = (metric, percentile)

    def column(self, factor: str, pool: Sequence[Option], query: Query) -> Column:
        """Each option's value, None where it is unknown."""
        if factor == "latency":
            key = self.latency_key
            return [option.latency[key] for option in pool]
        if factor == "cost":
            return query.costs(pool)
        if factor == "load":
            return [option.state.inflight for option in pool]
        if factor == "health":
            return [health_of(option, query.now_s) for option in pool]
        if factor == "cache_affinity":
            return [float(query.cached_tokens(option) is not None) for option in pool]
        # One candidate without evidence turns quality off for all: weights never differ by model.
        qualities = [option.quality for option in pool]
        return [None] * len(pool) if None in qualities else qualities


def best_covered(tied: Sequence[Option]) -> Option:
    """The first of equal options, unless a later one has the same quality on wider evidence."""
    leader = tied[0]
    for option in tied[1:]:
        ours, theirs = leader.candidate.evidence, option.candidate.evidence
        if ours and theirs and theirs.score == ours.score and theirs.coverage > ours.coverage:
            leader = option
    return leader


def leading(winner: Option, order: Sequence[Option]) -> list[Option]:
    return [winner, *(option for option in order if option is not winner)]
