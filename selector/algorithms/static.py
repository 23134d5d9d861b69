"""`static`: the declared order is the policy, unless a domain of the route's name scores the models."""

from collections.abc import Sequence

from selector.algorithms.base import BaseRanker, Ranking
from selector.config.section import Section
from selector.query import Option, Query


class Static(BaseRanker[Section]):
    def rank(self, pool: Sequence[Option], query: Query) -> Ranking:
        scores = {o.label: 1.0 if (score := o.candidate.domain_score) is None else score for o in pool}
        # As upstream: a best score of exactly 1 is taken to mean that nobody was given one.
        if max(scores.values()) == 1.0:
            return Ranking(
                pool, scores, "declared_order", f"{pool[0].label} is the first eligible candidate."
            )
        order = sorted(pool, key=lambda option: -scores[option.label])
        return Ranking(
            order, scores, "domain_score", f"{order[0].label} has the highest score for this domain."
        )
