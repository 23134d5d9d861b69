"""How much one deployment's prefix cache keeps, and for how long, learnt from the hits and misses that it reports.

A prefix is lost either to newer tokens or to time, and a miss does not say which. So one probability is kept
for each pair of a capacity and a lifetime, and each report reweighs them all.
"""

from bisect import bisect_right
from math import inf

import numpy as np

_CAPACITIES = [0.0, *(2 ** (n / 2) for n in range(18, 55)), inf]  # tokens
_LIFETIMES_S = [*(10 * 1.5**n for n in range(17)), inf]
_PRIOR = np.outer(
    [0.01, *(0.002 if tokens < 4096 else 0.02 for tokens in _CAPACITIES[1:-1]), 0.3],
    [*(0.004 if seconds < 200 else 0.03 for seconds in _LIFETIMES_S[:-1]), 0.7],
)
_PRIOR /= _PRIOR.sum()
# The share of reports that neither limit explains, as when a provider answers from another machine.
_NOISE = 0.12
_CHANGE_PER_REPORT = 0.001 * _PRIOR
_SURE = 0.98
_TAIL = 0.1
# Hosted providers cache no prefix under some length, which is at most this.
_LONGEST_MINIMUM_TOKENS = 4096
_KEPT_PER_SHORT_MISS = 0.7


class Retention:
    """Owns a distribution over capacities and lifetimes, which sums to 1."""

    def __init__(self) -> None:
        self._belief = _PRIOR.copy()
        # A miss of a shorter prefix may only mean that it was too short to be cached.
        self._cacheable_tokens = _LONGEST_MINIMUM_TOKENS
        self._short_chance = 1.0
        self._summarise()

    def chance(self, tokens: float, written_since: float, age_s: float) -> float:
        """The probability of a hit on a prefix of this length, after so many new tokens and so much time."""
        kept: float = self._kept.item(
            bisect_right(_CAPACITIES, written_since), bisect_right(_LIFETIMES_S, age_s)
        )
        return kept if tokens >= self._cacheable_tokens else kept * self._short_chance

    def learn(self, tokens: int, written_since: float, age_s: float, is_hit: bool) -> None:
        if tokens < self._cacheable_tokens:
            if not is_hit:
                self._short_chance *= _KEPT_PER_SHORT_MISS
                return
            self._cacheable_tokens, self._short_chance = tokens, 1.0
        row, column = bisect_right(_CAPACITIES, written_since), bisect_right(_LIFETIMES_S, age_s)
        if is_hit and self._kept.item(row, column) > _SURE:
            return
        belief = self._belief + _CHANGE_PER_REPORT
        odds = (1 - _NOISE) / _NOISE
        belief[row:, column:] *= odds if is_hit else 1 / odds
        self._belief = belief / belief.sum()
        self._summarise()

    def _summarise(self) -> None:
        # The probability that both limits are at least those of a row and a column.
        self._kept = self._belief[::-1, ::-1].cumsum(0).cumsum(1)[::-1, ::-1]
        self.least_tokens, likely_tokens, self.most_tokens = _range(self._kept[:, 0], _CAPACITIES)
        least_s, likely_s, most_s = _range(self._kept[0], _LIFETIMES_S)
        # Each is None until it is known within a factor of four.
        self.capacity_tokens = int(likely_tokens) if self.most_tokens <= 4 * self.least_tokens < inf else None
        self.lifetime_s = int(likely_s) if most_s <= 4 * least_s < inf else None


def _range(at_least: np.ndarray, values: list[float]) -> list[float]:
    """The low, the middle and the high value of a limit."""
    return [values[n - 1] for n in (-at_least).searchsorted((_TAIL - 1, -0.5, -_TAIL)).tolist()]
