"""`automix`: expected quality against price, where feedback moves the expectation. It verifies no answer."""

from collections.abc import Sequence

from selector.algorithms.base import BaseRanker, Ranking
from selector.algorithms.site import Site
from selector.algorithms.verdicts import by_score, prompt_rates
from selector.config.section import Fraction, Section
from selector.query import Option, Query
from selector.tables.opinions import Opinions, Standing, opinions_in

_PRIOR_QUALITY, _PRIOR_PASS = 0.8, 0.7
_PASS_BONUS = 1.1


class AutomixSettings(Section):
    unused_keys = "max_escalations use_logprob_verification"
    verification_threshold: Fraction = 0.7
    cost_aware_routing: bool = True
    cost_quality_tradeoff: Fraction = 0.3
    discount_factor: Fraction = 0.95


class Automix(BaseRanker[AutomixSettings]):
    settings_model = AutomixSettings
    estimator_kind = Opinions
    is_experimental = True
    _price_weight = 0.5

    def bind(self, site: Site) -> None:
        if "cost_quality_tradeoff" in site.own.model_fields_set:
            self._price_weight = self.settings.cost_quality_tradeoff
        self.identity = [candidate.model.billions for candidate in site.candidates]

    def values(self, pool: Sequence[Option], query: Query) -> dict[str, float]:
        settings, standings = self.settings, opinions_in(query.estimators).standings
        values: dict[str, float] = {}
        larger: list[tuple[float, float]] = []  # size and worth of the options seen so far
        pairs = zip(pool, prompt_rates(pool), strict=True)
        for option, rate in sorted(pairs, key=lambda pair: -(pair[0].candidate.model.billions or 0)):
            model, merit = option.candidate.model, option.candidate.merit
            standing = standings.get(model.name, Standing())
            quality = standing.moved(_PRIOR_QUALITY if merit is None else merit)
            passes = standing.moved(_PRIOR_PASS)
            is_trusted = passes >= settings.verification_threshold
            reward = 0.0
            if model.billions:
                if standing.count and not is_trusted:
                    reward = (
                        0.5 * (1 - passes) * sum(worth for size, worth in larger if size > model.billions)
                    )
                larger.append((model.billions, quality + settings.discount_factor * reward))
            value = quality + settings.discount_factor * reward * (1 - passes)
            if settings.cost_aware_routing:
                value = (value - settings.cost_quality_tradeoff * rate / 10) / (1 + rate * self._price_weight)
                value *= _PASS_BONUS if is_trusted else 1
            values[option.label] = value
        return {option.label: values[option.label] for option in pool}

    def rank(self, pool: Sequence[Option], query: Query) -> Ranking:
        rates = dict(zip(pool, prompt_rates(pool), strict=True))
        cheapest_first = sorted(pool, key=rates.__getitem__)
        return by_score(cheapest_first, self.values(pool, query), "highest_value", "has the best value")
