"""`automix`: expected quality against price, where feedback moves the expectation. It verifies no answer."""

from collections.abc import Sequence

from selector.algorithms.base import BaseRanker, Ranking
from selector.algorithms.binding import BindContext
from selector.algorithms.context import LiveCandidate, RoutingContext
from selector.algorithms.rankings import by_score, prompt_rates
from selector.schema.section import Fraction, Section
from selector.tables.feedback import ModelRating

_PRIOR_QUALITY, _PRIOR_PASS = 0.8, 0.7
_PASS_BONUS = 1.1


class AutomixSettings(Section):
    unused_keys = "max_escalations use_logprob_verification"
    verification_threshold: Fraction = 0.7
    """A model is trusted, and gains a tenth in value, while its pass rate from feedback is at least this."""
    cost_aware_routing: bool = True
    """With `false`, price is left out of a model's value."""
    cost_quality_tradeoff: Fraction = 0.3
    """This says how much the input price counts against quality."""
    discount_factor: Fraction = 0.95
    """This says how much credit a model that is not trusted gets for a larger model that could follow it."""


class Automix(BaseRanker[AutomixSettings]):
    settings_model = AutomixSettings
    uses_feedback = True
    is_experimental = True
    _price_weight = 0.5

    def bind(self, binding: BindContext) -> None:
        if "cost_quality_tradeoff" in binding.own.model_fields_set:
            self._price_weight = self.settings.cost_quality_tradeoff
        self.identity = [candidate.model.billions for candidate in binding.candidates]

    def values(self, pool: Sequence[LiveCandidate], context: RoutingContext) -> dict[str, float]:
        settings, by_model = self.settings, context.feedback.by_model
        values: dict[str, float] = {}
        larger: list[tuple[float, float]] = []  # size and quality of the candidates seen so far
        pairs = zip(pool, prompt_rates(pool), strict=True)
        for candidate, rate in sorted(pairs, key=lambda pair: -(pair[0].spec.model.billions or 0)):
            model, merit = candidate.spec.model, candidate.spec.merit
            rating = by_model.get(model.name, ModelRating())
            quality = rating.moved(_PRIOR_QUALITY if merit is None else merit)
            passes = rating.moved(_PRIOR_PASS)
            is_trusted = passes >= settings.verification_threshold
            reward = 0.0
            if model.billions:
                if rating.count and not is_trusted:
                    # Only one model could follow. A sum over all would grow faster than quality falls, so that
                    # the worst rated model would win.
                    behind = max((each for size, each in larger if size > model.billions), default=0.0)
                    reward = 0.5 * (1 - passes) * behind
                larger.append((model.billions, quality))
            value = quality + settings.discount_factor * reward * (1 - passes)
            if settings.cost_aware_routing:
                value = (value - settings.cost_quality_tradeoff * rate / 10) / (1 + rate * self._price_weight)
                value *= _PASS_BONUS if is_trusted else 1
            values[candidate.label] = value
        return {candidate.label: values[candidate.label] for candidate in pool}

    def rank(self, pool: Sequence[LiveCandidate], context: RoutingContext) -> Ranking:
        rates = dict(zip(pool, prompt_rates(pool), strict=True))
        cheapest_first = sorted(pool, key=rates.__getitem__)
        return by_score(cheapest_first, self.values(pool, context), "highest_value", "has the best value")
