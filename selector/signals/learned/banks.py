"""A bank is a set of example texts, scored against a prompt by the cosines of their embeddings."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from selector.signals.base import PrototypeScoring
from selector.signals.learned.scorer import rounded

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Vectors = NDArray[np.float32]


class Bank:
    def __init__(self, vectors: "Vectors", scoring: PrototypeScoring) -> None:
        """`vectors` are at unit length, and in the order of their texts, which breaks every tie."""
        self._scoring = scoring
        self._prototypes = vectors[_prototypes(vectors, scoring)] if scoring.enabled else vectors

    def score(self, vector: "Vectors") -> float:
        cosines = sorted((self._prototypes @ vector).tolist(), reverse=True)[: self._scoring.top_m]
        weight = self._scoring.best_weight
        return rounded(weight * cosines[0] + (1 - weight) * sum(cosines) / len(cosines))

    def mean(self, vector: "Vectors") -> float:
        return rounded((self._prototypes @ vector).mean())


def _prototypes(vectors: "Vectors", scoring: PrototypeScoring) -> Sequence[int]:
    """The medoids of the largest clusters."""
    import numpy as np

    cosines = (vectors @ vectors.T).round(5)
    np.fill_diagonal(cosines, 1)
    is_near = cosines >= scoring.cluster_similarity_threshold
    is_left, neighbours = np.ones(len(vectors), bool), is_near.sum(axis=1)
    clusters = []
    while is_left.any():
        members = np.flatnonzero(is_near[np.where(is_left, neighbours, -1).argmax()] & is_left)
        likeness = cosines[np.ix_(members, members)].mean(axis=1)
        clusters.append((-len(members), -float(likeness.max()), int(members[likeness.argmax()])))
        is_left[members] = False
        neighbours -= is_near[:, members].sum(axis=1)
    return [medoid for *_, medoid in sorted(clusters)[: scoring.max_prototypes]]
