"""`hybrid`: a blend of ratings from feedback, `router_dc` and `automix`, adjusted for price and a warm cache."""

from collections.abc import Sequence
from dataclasses import replace

from selector.algorithms.automix import Automix
from selector.algorithms.base import BaseRanker, Ranking
from selector.algorithms.cache_affinity import affinity_bonuses
from selector.algorithms.embeddings import NoEmbedding
from selector.algorithms.router_dc import TOO_UNLIKE, RouterDc
from selector.algorithms.site import Site
from selector.algorithms.verdicts import alone, by_score, fallback
from selector.config.section import Fraction, NonNegative, Section
from selector.query import Option, Query
from selector.tables.opinions import Opinions, Standing, opinions_in

Scores = dict[str, float]


class HybridSettings(Section):
    unused_keys = "quality_gap_threshold"
    experience_weight: NonNegative = 0.3
    router_dc_weight: NonNegative = 0.3
    automix_weight: NonNegative = 0.2
    cost_weight: Fraction = 0.2
    normalize_scores: bool = True


class Hybrid(BaseRanker[HybridSettings]):
    settings_model = HybridSettings
    estimator_kind = Opinions

    def bind(self, site: Site) -> None:
        settings, shared = self.settings, site.shared()
        self._price_bonus = settings.cost_weight * (
            settings.cost_weight if "cost_weight" in site.own.model_fields_set else 0.5
        )
        self._router_dc, self._automix = RouterDc(shared.router_dc), Automix(shared.automix)
        self._automix.bind(replace(site, own=Section()))
        if settings.router_dc_weight:
            self._router_dc.bind(site)
        self.encoder = self._router_dc.encoder
        self.identity = [self._router_dc.identity, self._automix.identity]

    def rank(self, pool: Sequence[Option], query: Query) -> Ranking:
        if len(pool) == 1:
            return alone(pool)
        parts, (reason, why) = self._components(pool, query)
        if not parts:
            return fallback(pool, reason, why)
        total_weight = sum(weight for weight, _ in parts.values())
        gains: dict[str, Scores] = {option.label: {} for option in pool}
        for name, (weight, scores) in parts.items():
            for label, score in (_min_max(scores) if self.settings.normalize_scores else scores).items():
                gains[label][name] = score * weight / total_weight
        scores = {label: sum(each.values()) for label, each in gains.items()}

        rates = {o.label: o.price.prompt for o in pool if o.price.prompt is not None}
        for label, dearness in _min_max(rates).items() if len(set(rates.values())) > 1 else ():
            gains[label]["cost"] = bonus = scores[label] * (1 - dearness) * self._price_bonus
            scores[label] += bonus
        for label, bonus in affinity_bonuses(pool, scores, query).items():
            gains[label]["cache"] = bonus
            scores[label] += bonus

        lacking = self.settings.router_dc_weight and "router_dc" not in parts
        praise = "has the highest blended score" + (", with no match to descriptions" if lacking else "")
        ranking = by_score(pool, scores, "highest_score", praise)
        ranking.contributions = gains
        return ranking

    def _components(
        self, pool: Sequence[Option], query: Query
    ) -> tuple[dict[str, tuple[float, Scores]], tuple[str, str]]:
        """The weight and the scores of each that has any, and the reason to give if none has."""
        excuse = TOO_UNLIKE
        settings, parts = self.settings, {}
        if settings.experience_weight:
            parts["experience"] = settings.experience_weight, _experience(pool, query)
        try:
            if shares := self._router_dc.shares(pool, self._router_dc.cosines(pool, query)):
                parts["router_dc"] = settings.router_dc_weight, shares
        except NoEmbedding as problem:
            excuse = problem.reason, str(problem)
        if settings.automix_weight:
            parts["automix"] = settings.automix_weight, self._automix.values(pool, query)
        return parts, excuse


def _experience(pool: Sequence[Option], query: Query) -> Scores:
    """Each option's share of the pool's Elo strength."""
    standings = opinions_in(query.estimators).standings
    ratings = {
        option.label: (1500 if (score := option.candidate.domain_score) is None else 1000 + 1000 * score)
        + standings.get(option.candidate.model.name, Standing()).elo_gain
        for option in pool
    }
    best = max(ratings.values())
    strengths: Scores = {label: 10 ** ((rating - best) / 400) for label, rating in ratings.items()}
    total = sum(strengths.values())
    return {label: strength / total for label, strength in strengths.items()}


def _min_max(scores: Scores) -> Scores:
    low, high = min(scores.values()), max(scores.values())
    return {label: (score - low) / (high - low) if high > low else 0.5 for label, score in scores.items()}
