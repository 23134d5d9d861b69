"""The quality and the cost of a way of choosing, on prompts whose scores are known."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from selector.trained import utilities
from selector.trained.arrays import Floats

_RESAMPLES = 1000


@dataclass(frozen=True)
class TokenCosts:
    """Costs that differ by prompt. Both tables have a row for each prompt, and a column for each model."""

    dearest: float  # for a request of the mean size
    foreseen: Floats  # as a worker has them, before the answer
    billed: Floats


Costs = Sequence[float] | TokenCosts | None


class Estimate(NamedTuple):
    """With its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Mean:
    """A weighted mean, kept by prompt so that prompts can be resampled."""

    totals: Floats
    weights: Floats

    def of(self, rows: NDArray[np.intp] | slice = slice(None)) -> float:
        weight = self.weights[rows].sum()
        return float(self.totals[rows].sum() / weight) if weight else np.nan

    def estimate(self, seed: int, less: "Mean | None" = None) -> Estimate | None:
        """A percentile bootstrap, paired with `less` if that is given. None when nothing is known."""

        def statistic(rows: NDArray[np.intp]) -> float:
            return self.of(rows) - (less.of(rows) if less else 0)

        count, random = len(self.totals), np.random.default_rng(seed)
        if np.isnan(value := statistic(np.arange(count))):
            return None
        draws = [statistic(random.integers(count, size=count)) for _ in range(_RESAMPLES)]
        return Estimate(value, *map(float, np.nanpercentile(draws, [2.5, 97.5])))


@dataclass(frozen=True)
class Choices:
    """For each prompt, the chance that each model is taken."""

    shares: Floats

    def quality(self, scores: Floats) -> Mean:
        """A choice whose score is unknown is left out, and that model's known scores stand in for it."""
        is_known = ~np.isnan(scores)
        coverage = is_known.mean(axis=0)
        if self.shares[:, coverage == 0].any():
            return Mean(np.zeros(len(scores)), np.zeros(len(scores)))
        weights = self.shares * is_known / np.where(coverage > 0, coverage, 1)
        return Mean((weights * np.nan_to_num(scores)).sum(axis=1), weights.sum(axis=1))

    def cost(self, costs: Costs) -> Mean:
        if costs is None:
            return Mean(np.zeros(len(self.shares)), np.zeros(len(self.shares)))
        return Mean((self.shares * _billed(costs)).sum(axis=1), self.shares.sum(axis=1))


def _billed(costs: Costs) -> Floats:
    return costs.billed if isinstance(costs, TokenCosts) else np.asarray(0 if costs is None else costs, float)


def chosen(expected: Floats, costs: Costs, cost_weight: float) -> Choices:
    """The highest utility. A tie goes to the earlier label, and no opinion comes last."""
    if isinstance(costs, TokenCosts):
        values = expected - cost_weight * costs.foreseen / (costs.dearest or 1)
    else:
        values = utilities(expected, costs, cost_weight)
    values = np.nan_to_num(values, nan=-np.inf)
    return Choices(np.eye(values.shape[1])[values.argmax(axis=1)])


def always(column: int, scores: Floats) -> Choices:
    return Choices(np.tile(np.eye(scores.shape[1])[column], (len(scores), 1)))


def at_random(scores: Floats) -> Choices:
    return Choices(np.full(scores.shape, 1 / scores.shape[1]))


def oracle(scores: Floats, costs: Costs) -> tuple[Choices, Mean]:
    """The cheapest of each prompt's top scorers, and its quality. Only a prompt with every score has a known top."""
    is_whole = np.isnan(scores).sum(axis=1) == 0
    top = np.nan_to_num(scores.max(axis=1))
    prices = np.where(scores == top[:, None], _billed(costs), np.inf)
    shares = np.eye(scores.shape[1])[prices.argmin(axis=1)] * is_whole[:, None]
    return Choices(shares), Mean(top, is_whole.astype(float))


def apgr(preference: Floats, gains: Floats) -> float:
    """The area under the share of the quality gap recovered, against the share of calls to the strong model.

    Prompts go to it by falling `preference`, and `gains` is its score less the weak model's. Ties go in any order.
    """
    if (gap := gains.sum()) <= 0:
        return np.nan
    _, level, counts = np.unique(-preference, return_inverse=True, return_counts=True)
    steps = np.bincount(level, gains) / gap
    return float((np.cumsum(steps) - steps / 2) @ counts / len(gains))


def apgr_estimate(preference: Floats, gains: Floats, seed: int) -> Estimate | None:
    """Of the prompts with both scores. None unless the strong model is surely the better, since the gap divides."""
    is_known = ~np.isnan(gains)
    preference, gains = np.nan_to_num(preference[is_known]), gains[is_known]
    if not len(gains):
        return None
    random = np.random.default_rng(seed)
    resamples = (random.integers(len(gains), size=len(gains)) for _ in range(_RESAMPLES))
    draws = np.array([apgr(preference[rows], gains[rows]) for rows in resamples])
    if np.isnan(draws).mean() > 0.025:
        return None
    return Estimate(apgr(preference, gains), *map(float, np.nanpercentile(draws, [2.5, 97.5])))


def best_single(scores: Floats) -> int:
    return int(np.nanmean(scores, axis=0).argmax())
