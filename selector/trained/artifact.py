"""A trained selector, whatever its algorithm and whoever trained it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from selector.trained.arrays import Floats, Predictor, unit_length
from selector.trained.sizes import FEATURES, SizeScale

# Upstream's input is the embedding and then one slot for each of these.
DOMAINS = (
    "math", "physics", "chemistry", "biology", "computer science", "history", "economics",
    "business", "law", "health", "psychology", "philosophy", "other", "unknown",
)  # fmt: skip


class ArtifactError(ValueError):
    """An artifact that cannot be used, or an embedding that does not fit it."""


@dataclass(frozen=True, slots=True, eq=False)
class Artifact:
    algorithm: str
    labels: tuple[str, ...]
    dimension: int
    predictor: Predictor = field(repr=False)
    is_upstream: bool = False
    encoder: str | None = None
    encoder_digest: str | None = None
    costs: tuple[float, ...] | None = None
    cost_weight: float = 0.0
    size_scale: SizeScale | None = None
    # The part of each of `costs` that grows with the input. Without it, a cost is the same for every request.
    input_shares: tuple[float, ...] | None = None

    def predict(
        self, embedding: NDArray[np.float32], domain: str | None = None, sizes: Floats | None = None
    ) -> NDArray[np.float64]:
        """A value in 0..1 for each label, higher being better, and NaN where it has no opinion.

        Ours is the expected score. Upstream's layouts only put the labels in order, and only they read `domain`.
        """
        values: NDArray[np.float64] = self.predict_many(embedding[None], domain, sizes)[0]
        return values

    def predict_many(
        self, embeddings: Floats, domain: str | None = None, sizes: Floats | None = None
    ) -> NDArray[np.float64]:
        """`sizes` has a row of `measures` for each embedding."""
        if embeddings.shape[1:] != (self.dimension,):
            raise ArtifactError(
                f"the embedding has {embeddings.shape[-1]} dimensions, and the artifact needs {self.dimension}"
            )
        # Finite numbers can still overflow on their way through, which leaves no opinion.
        with np.errstate(all="ignore"):
            features = (
                _with_domain(embeddings, domain)
                if self.is_upstream
                else features_of(embeddings, sizes, self.size_scale)
            )
            values = self.predictor.predict(features).astype(np.float64)
        values[np.isinf(values) | ~np.isfinite(features).all(axis=1, keepdims=True)] = np.nan
        return values.clip(0, 1)

    def costs_for(self, sizes: Floats) -> Floats:
        """Each label's cost for each row of `measures`, for an artifact that has `costs`."""
        costs = np.tile(np.array(self.costs, np.float64), (len(sizes), 1))
        if self.input_shares and self.size_scale:
            costs *= 1 + np.outer(self.size_scale.relative_lengths(sizes) - 1, self.input_shares)
        return costs


def features_of(embeddings: Floats, sizes: Floats | None, scale: SizeScale | None) -> Floats:
    if scale is None:
        return unit_length(embeddings)
    further = np.zeros((len(embeddings), FEATURES), np.float32) if sizes is None else scale.features(sizes)
    return np.concatenate((unit_length(embeddings), further), axis=1)


def _with_domain(embeddings: Floats, domain: str | None) -> Floats:
    slots = np.zeros((len(embeddings), len(DOMAINS)), np.float32)
    slots[:, DOMAINS.index(domain if domain in DOMAINS else "other")] = 1
    return np.concatenate((embeddings, slots), axis=1, dtype=np.float32)


def utilities(
    expected: Floats, costs: Sequence[float] | Floats | None, cost_weight: float
) -> NDArray[np.float64]:
    """Expected score less cost. `cost_weight` is the score that the dearest label gives up against a free one."""
    values = np.array(expected, dtype=np.float64)
    if costs is not None and (dearest := max(costs, default=0.0)) > 0:
        values -= cost_weight * np.asarray(costs, dtype=np.float64) / dearest
    return values
