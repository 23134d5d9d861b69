"""What a trained selector takes from a request's size, which is known even where its text is not."""

from typing import Self

import numpy as np
from pydantic import PositiveFloat, model_validator

from selector.model.size import Size
from selector.trained.arrays import Floats, Part, Vector, same_size

FEATURES = 3


def measures(tokens: float | None, estimate: Size | None) -> tuple[float, float, float]:
    """The input tokens, and the two ends of their estimate as shares of it. NaN is unknown.

    The ends tell prose from digits, symbols and other scripts, on which tokenizers agree less.
    """
    if estimate is None or not estimate.likely:
        return tokens or np.nan, np.nan, np.nan
    return (
        tokens or estimate.likely,
        max(1, estimate.least) / estimate.likely,
        max(1, estimate.most) / estimate.likely,
    )


class SizeScale(Part):
    """Turns `measures` into features. A request beyond the range of the training prompts counts as at its edge."""

    lows: Vector
    highs: Vector
    centres: Vector  # of the logarithms
    weights: Vector
    mean_tokens: PositiveFloat

    @model_validator(mode="after")
    def _fits(self) -> Self:
        lengths = {key: len(getattr(self, key)) for key in ("lows", "highs", "centres", "weights")}
        same_size(features=FEATURES, **lengths)
        if not ((self.lows > 0) & (self.lows <= self.highs)).all():
            raise ValueError("each of lows should be above zero, and no more than its high")
        return self

    def features(self, sizes: Floats) -> Floats:
        """An unknown measure counts as the usual one."""
        values = (np.log(sizes.clip(self.lows, self.highs)) - self.centres) * self.weights
        return np.where(np.isnan(values), 0, values).astype(np.float32)

    def relative_lengths(self, sizes: Floats) -> Floats:
        tokens = sizes[:, 0].clip(self.lows[0], self.highs[0])
        return np.where(np.isnan(tokens), 1, tokens / self.mean_tokens)
