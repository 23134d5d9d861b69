"""`static`: the declared order is the policy."""

from collections.abc import Sequence

from selector.algorithms.base import BaseRanker, Ranking
from selector.config.section import Section
from selector.query import Option, Query


class Static(BaseRanker[Section]):
    def rank(self, pool: Sequence[Option], query: Query) -> Ranking:
        scores = {option.label: 1.0 for option in pool}
        return Ranking(pool, scores, "declared_order", f"{pool[0].label} is the first eligible candidate.")
