"""The sizes of the prompts, measured as a worker measures a request, and what they cost."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from selector.model.prompt_size import conversation_size
from selector.model.specs import Price
from selector.trained.arrays import Floats
from selector.trained.sizes import FEATURES, SizeScale, measures
from streams.errors import BadInput
from streams.tools.training.outcomes import Outcomes, Prompt

log = logging.getLogger(__name__)

# A standard deviation of a size feature, as a distance between embeddings of unit length.
_WEIGHT = 0.2
_OUTLYING_PERCENT = 0.5
_LEAST_SPREAD = 0.01  # of a logarithm; scaling up a smaller one would make a feature of rounding


def sizes_of(prompts: Sequence[Prompt]) -> Floats:
    estimates = (
        conversation_size([{"role": "user", "content": p.text}]) if p.text else None for p in prompts
    )
    return np.array([measures(p.input_tokens, each) for p, each in zip(prompts, estimates, strict=True)])


def fit_scale(sizes: Floats) -> SizeScale | None:
    """None if no prompt has a size."""
    if np.isnan(sizes[:, 0]).all():
        return None
    lows, highs, centres, weights = (
        np.ones(FEATURES),
        np.ones(FEATURES),
        np.zeros(FEATURES),
        np.zeros(FEATURES),
    )
    for at, column in enumerate(sizes.T):
        if (known := column[~np.isnan(column)]).size:
            lows[at], highs[at] = np.percentile(known, [_OUTLYING_PERCENT, 100 - _OUTLYING_PERCENT])
            logarithms = np.log(known.clip(lows[at], highs[at]))
            centres[at], spread = logarithms.mean(), logarithms.std()
            weights[at] = _WEIGHT / spread if spread > _LEAST_SPREAD else 0
    return SizeScale(
        lows=lows, highs=highs, centres=centres, weights=weights, mean_tokens=np.nanmean(sizes[:, 0])
    )


@dataclass(frozen=True)
class Tariff:
    """Costs are for 1,000 requests. A row without its tokens counts as the mean of the training rows."""

    input_rates: Floats
    output_rates: Floats
    input_tokens: float
    output_tokens: Floats  # for each model

    @property
    def mean_costs(self) -> Floats:
        return (self.input_tokens * self.input_rates + self.output_tokens * self.output_rates) / 1000

    @property
    def input_shares(self) -> Floats:
        costs = self.mean_costs
        return (self.input_tokens * self.input_rates / 1000 / np.where(costs > 0, costs, 1)).clip(0, 1)

    def billed(self, outcomes: Outcomes, sizes: Floats) -> Floats:
        inputs, outputs = np.nan_to_num(sizes[:, :1], nan=self.input_tokens), _output_tokens(outcomes)
        outputs = np.where(np.isnan(outputs), self.output_tokens, outputs)
        costs: Floats = (inputs * self.input_rates + outputs * self.output_rates) / 1000
        return costs


def tariff_of(
    train: Outcomes, sizes: Floats, prices: Sequence[Price], output_tokens: float | None
) -> Tariff | None:
    """None if the tokens are unknown. Input alone would overstate how much more a long prompt costs."""
    outputs = _output_tokens(train)
    counts = (~np.isnan(outputs)).sum(axis=0)
    if output_tokens is None and not counts.any():
        return None
    if np.isnan(sizes[:, 0]).all():
        if output_tokens is None:
            return None
        raise BadInput(
            "--output-tokens needs the size of the prompts: their text, or an `input_tokens` column."
        )
    usual = np.nanmean(outputs) if output_tokens is None else output_tokens
    means = np.where(counts > 0, np.nansum(outputs, axis=0) / np.maximum(counts, 1), usual)
    input_tokens = float(np.nanmean(sizes[:, 0]))
    tiers = [price.at(round(input_tokens)) for price in prices]
    for label in (label for label, price in zip(train.labels, tiers, strict=True) if not price.is_known):
        if output_tokens is None:
            log.warning("Tokens are not priced, because %r lacks an input or an output rate.", label)
            return None
        raise BadInput(
            f"{label!r} needs an input and an output rate. Give them with --price MODEL=INPUT/OUTPUT."
        )
    rates = np.array([(price.prompt, price.completion) for price in tiers], float)
    return Tariff(rates[:, 0], rates[:, 1], input_tokens, means)


def _output_tokens(outcomes: Outcomes) -> Floats:
    return np.array(
        [[p.output_tokens.get(label, np.nan) for label in outcomes.labels] for p in outcomes.prompts]
    )
