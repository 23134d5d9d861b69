"""Support vector machines."""

from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeFloat, model_validator

from selector.model.fail_fast import FrozenItems
from selector.trained.arrays import (
    Floats,
    Matrix,
    Name,
    Part,
    Points,
    Predictor,
    Upstream,
    Vector,
    inputs_before,
    projected,
    same_size,
    unit_length,
)


class Svm(Predictor):
    """intercept + the sum of coefficient * exp(-gamma * squared distance). All labels share the vectors."""

    gamma: NonNegativeFloat
    support_vectors: Matrix
    coefficients: Matrix  # a row for each vector, a column for each label
    intercepts: Vector
    projection: Matrix | None = None

    @model_validator(mode="after")
    def _fits(self) -> Self:
        same_size(support_vectors=len(self.support_vectors), coefficients=len(self.coefficients))
        same_size(coefficient_columns=self.coefficients.shape[1], intercepts=len(self.intercepts))
        inputs_before(self.projection, self.support_vectors.shape[1])
        return self

    @property
    def inputs(self) -> int:
        return inputs_before(self.projection, self.support_vectors.shape[1])

    @property
    def outputs(self) -> int:
        return len(self.intercepts)

    @cached_property
    def _points(self) -> Points:
        return Points(self.support_vectors)

    def predict(self, features: Floats) -> Floats:
        kernel = np.exp(-self.gamma * self._points.squared_distances(projected(features, self.projection)))
        scores: Floats = kernel @ self.coefficients + self.intercepts
        return scores


class _Linear(Part):
    model_name: Name
    weights: Vector
    rho: float

    @property
    def inputs(self) -> int:
        return len(self.weights)


class _Rbf(Part):
    model_name: Name
    alpha: Vector
    support_vectors: Matrix
    rho: float
    gamma: NonNegativeFloat

    @model_validator(mode="after")
    def _fits(self) -> Self:
        same_size(alpha=len(self.alpha), support_vectors=len(self.support_vectors))
        return self

    @property
    def inputs(self) -> int:
        return int(self.support_vectors.shape[1])


class UpstreamSvm(Upstream):
    """Each label's margin, squeezed into 0..1 with 0.5 on the boundary. Every classifier counts, of either kind."""

    linear_classifiers: FrozenItems[_Linear] = ()
    rbf_classifiers: FrozenItems[_Rbf] = ()

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if not self._classifiers:
            raise ValueError("has neither linear_classifiers nor rbf_classifiers")
        if len({each.inputs for each in self._classifiers}) > 1:
            raise ValueError("its classifiers take inputs of different lengths")
        return self

    @cached_property
    def _classifiers(self) -> list[_Linear | _Rbf]:
        return [*self.linear_classifiers, *self.rbf_classifiers]

    @property
    def inputs(self) -> int:
        return self._classifiers[0].inputs

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(each.model_name for each in self._classifiers))

    @cached_property
    def _shared(self) -> tuple[Points, list[NDArray[np.intp]]]:
        """The distinct support vectors, and each classifier's among them: one-against-all repeats most of them."""
        positions: dict[bytes, int] = {}
        own = [
            np.array([positions.setdefault(row.tobytes(), len(positions)) for row in each.support_vectors])
            for each in self.rbf_classifiers
        ]
        return Points(np.frombuffer(b"".join(positions), np.float32).reshape(-1, self.inputs)), own

    def predict(self, features: Floats) -> Floats:
        features = unit_length(features)
        sums = [features @ each.weights for each in self.linear_classifiers]
        if self.rbf_classifiers:
            points, positions = self._shared
            squares = points.squared_distances(features)
            for rbf, own in zip(self.rbf_classifiers, positions, strict=True):
                sums.append(np.exp(-rbf.gamma * squares[:, own]) @ rbf.alpha)
        best: dict[str, Floats] = {}
        for each, total in zip(self._classifiers, sums, strict=True):
            margin = total.astype(np.float64) - each.rho
            best[each.model_name] = np.maximum(best.get(each.model_name, margin), margin)
        margins = np.stack(list(best.values()), axis=1)
        # Unlike the logistic curve, this keeps large margins apart.
        squeezed: Floats = 0.5 + 0.5 * margins / (1 + np.abs(margins))
        return squeezed
