"""`hybrid`: a blend of ratings from feedback, `router_dc` and `automix`, adjusted for price and a warm cache."""

from collections.abc import Sequence
from dataclasses import replace

from selector.algorithms.automix import Automix
from selector.algorithms.base import BaseRanker, Ranking
from selector.algorithms.binding import BindContext
from selector.algorithms.cache_affinity import affinity_bonuses
from selector.algorithms.context import LiveCandidate, RoutingContext
from selector.algorithms.embeddings import NoEmbedding
from selector.algorithms.rankings import alone, by_score, fallback
from selector.algorithms.router_dc import TOO_UNLIKE, RouterDc
from selector.schema.section import Fraction, NonNegative, Section
from selector.tables.feedback import ModelRating

Scores = dict[str, float]


class HybridSettings(Section):
    unused_keys = "quality_gap_threshold"
    experience_weight: NonNegative = 0.3
    """This is the weight of the ratings that feedback has given each model."""
    router_dc_weight: NonNegative = 0.3
    """This is the weight of how alike the prompt and the model's description are."""
    automix_weight: NonNegative = 0.2
    """This is the weight of the model's quality for its price."""
    cost_weight: Fraction = 0.2
    """The cheapest candidate's score grows by half of this share, or by its square if the route itself gives
    the key."""
    normalize_scores: bool = True
    """This says whether each of the three parts is scaled from 0 to 1 over the candidates before it is
    weighted."""


class Hybrid(BaseRanker[HybridSettings]):
    settings_model = HybridSettings
    uses_feedback = True

    def bind(self, binding: BindContext) -> None:
        settings, shared = self.settings, binding.shared()
        self._price_bonus = settings.cost_weight * (
            settings.cost_weight if "cost_weight" in binding.own.model_fields_set else 0.5
        )
        self._router_dc, self._automix = RouterDc(shared.router_dc), Automix(shared.automix)
        self._automix.bind(replace(binding, own=Section()))
        if settings.router_dc_weight:
            self._router_dc.encode_descriptions(binding)
        self.encoder = self._router_dc.encoder
        self.identity = [self._router_dc.identity, self._automix.identity]

    def rank(self, pool: Sequence[LiveCandidate], context: RoutingContext) -> Ranking:
        if len(pool) == 1:
            return alone(pool)
        parts, (reason, why) = self._components(pool, context)
        if not parts:
            return fallback(pool, reason, why)
        total_weight = sum(weight for weight, _ in parts.values())
        gains: dict[str, Scores] = {candidate.label: {} for candidate in pool}
        for name, (weight, scores) in parts.items():
            for label, score in (_min_max(scores) if self.settings.normalize_scores else scores).items():
                gains[label][name] = score * weight / total_weight
        scores = {label: sum(each.values()) for label, each in gains.items()}

        rates = {c.label: c.price.prompt for c in pool if c.price.prompt is not None}
        for label, relative_cost in _min_max(rates).items() if len(set(rates.values())) > 1 else ():
            gains[label]["cost"] = bonus = scores[label] * (1 - relative_cost) * self._price_bonus
            scores[label] += bonus
        for label, bonus in affinity_bonuses(pool, scores, context).items():
            gains[label]["cache"] = bonus
            scores[label] += bonus

        lacking = self.settings.router_dc_weight and "router_dc" not in parts
        merit = "has the highest blended score" + (", with no match to descriptions" if lacking else "")
        ranking = by_score(pool, scores, "highest_score", merit)
        ranking.evidence = {"contributions": gains}
        return ranking

    def _components(
        self, pool: Sequence[LiveCandidate], context: RoutingContext
    ) -> tuple[dict[str, tuple[float, Scores]], tuple[str, str]]:
        """The weight and the scores of each that has any, and the reason to give if none has."""
        fallback_reason = TOO_UNLIKE
        settings, parts = self.settings, {}
        if settings.experience_weight:
            parts["experience"] = settings.experience_weight, _experience(pool, context)
        try:
            if shares := self._router_dc.shares(pool, self._router_dc.cosines(pool, context)):
                parts["router_dc"] = settings.router_dc_weight, shares
        except NoEmbedding as problem:
            fallback_reason = problem.reason, str(problem)
        if settings.automix_weight:
            parts["automix"] = settings.automix_weight, self._automix.values(pool, context)
        return parts, fallback_reason


def _experience(pool: Sequence[LiveCandidate], context: RoutingContext) -> Scores:
    """Each candidate's share of the pool's Elo strength."""
    by_model = context.feedback.by_model
    ratings = {
        candidate.label: (1500 if (score := candidate.spec.domain_score) is None else 1000 + 1000 * score)
        + by_model.get(candidate.spec.model.name, ModelRating()).elo_gain
        for candidate in pool
    }
    best = max(ratings.values())
    strengths: Scores = {label: 10 ** ((rating - best) / 400) for label, rating in ratings.items()}
    total = sum(strengths.values())
    return {label: strength / total for label, strength in strengths.items()}


def _min_max(scores: Scores) -> Scores:
    low, high = min(scores.values()), max(scores.values())
    return {label: (score - low) / (high - low) if high > low else 0.5 for label, score in scores.items()}
