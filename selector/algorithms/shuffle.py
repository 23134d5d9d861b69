"""`shuffle`: a draw among the deployments of all the candidates, in proportion to their weights."""

from collections.abc import Sequence
from math import log

from selector.algorithms.base import BaseRanker, Ranking
from selector.algorithms.context import Endpoint, LiveCandidate, RoutingContext, unit_hash
from selector.schema.section import Section


class Shuffle(BaseRanker[Section]):
    def rank(self, pool: Sequence[LiveCandidate], context: RoutingContext) -> Ranking:
        """Weighted rendezvous hashing, so the runners-up are in the order of further draws."""
        key = context.affinity_key or f"{context.seed}:{context.request.request_id}"
        best: dict[str, tuple[float, Endpoint]] = {}
        weights: dict[str, float] = {}
        for candidate in pool:
            endpoints = candidate.tiers()[0].endpoints
            weights[candidate.label] = sum(each.state.spec.weight for each in endpoints)
            best[candidate.label] = max(
                ((_ticket(key, candidate, each), each) for each in endpoints), key=lambda pair: pair[0]
            )
        order = sorted(pool, key=lambda candidate: -best[candidate.label][0])
        total, label = sum(weights.values()), order[0].label
        scores = {name: weight / total if total else 0.0 for name, weight in weights.items()}
        # With an affinity key the deployment is left to placement, which knows where the key is warm.
        favoured = () if context.affinity_key else (best[label][1],)
        message = f"{label} was drawn, with a share of {scores[label]:.0%}."
        return Ranking(order, scores, "weighted_draw", message, favoured=favoured, favoured_by="weight")


def _ticket(key: str, candidate: LiveCandidate, endpoint: Endpoint) -> float:
    spec = endpoint.state.spec
    return -spec.weight / log(unit_hash(f"{key}:{candidate.label}/{spec.name}"))
