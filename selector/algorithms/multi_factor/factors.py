"""Raw factor values, and the tie-break that both objectives share."""

from collections.abc import Sequence

from selector.query import Option, Query

ALREADY_SCALED = frozenset({"health", "cache_affinity"})
HIGHER_IS_BETTER = ALREADY_SCALED | {"quality"}
Column = list[float | None]


class FactorReader:
    def __init__(self, metric: str, percentile: int) -> None:
        self.latency_key = (metric, percentile)

    def column(self, factor: str, pool: Sequence[Option], query: Query) -> Column:
        """Each option's value, None where it is unknown."""
        # Loops, because in Python 3.11 a comprehension is a call, and these run for every request.
        values: Column = []
        if factor == "cost":
            return query.costs(pool)
        if factor == "latency":
            return self.latencies(pool)
        if factor == "load":
            for option in pool:
                values.append(option.state.inflight)
            return values
        if factor == "health":
            for option in pool:
                values.append(option.health(query.now_s))
            return values
        if factor == "cache_affinity":
            return [float(tokens is not None) for tokens in map(query.cached_tokens, pool)]
        # One candidate without evidence turns quality off for all: weights never differ by model.
        qualities = [option.quality for option in pool]
        return [None] * len(pool) if None in qualities else qualities

    def latencies(self, pool: Sequence[Option]) -> Column:
        key, values = self.latency_key, []
        for option in pool:
            values.append(option.latency[key])
        return values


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
