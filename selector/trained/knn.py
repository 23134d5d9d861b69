"""Nearest neighbours."""

from functools import cached_property
from typing import Self

import numpy as np
from pydantic import PositiveInt, model_validator

from selector.model.fail_fast import Items
from selector.trained.arrays import (
    Floats,
    Matrix,
    Name,
    Points,
    Predictor,
    Scores,
    Upstream,
    inputs_before,
    projected,
    same_size,
)
from selector.trained.svm import Svm

_LEAST_WEIGHT = 1e-4
_QUALITY_SHARE = 0.9
_LEAST_QUALITY = 0.01
_ASSUMED_QUALITY = 0.5


class Knn(Predictor):
    """Each label's mean score over those of the `k` nearest rows that have one."""

    k: PositiveInt
    embeddings: Matrix
    scores: Scores
    # Takes a query to the fewer dimensions of `embeddings`. A search takes as long as reading those from memory.
    projection: Matrix | None = None
    # A row then counts by how much nearer it is than the farthest of the `k`, in squared distance.
    is_weighted: bool = False
    # A smooth regression to average with. It errs on other prompts than the neighbours do.
    trend: Svm | None = None

    @model_validator(mode="after")
    def _fits(self) -> Self:
        same_size(embeddings=len(self.embeddings), scores=len(self.scores))
        inputs = self.inputs
        if self.trend is not None:
            same_size(inputs=inputs, trend_inputs=self.trend.inputs)
            same_size(outputs=self.outputs, trend_outputs=self.trend.outputs)
        return self

    @property
    def inputs(self) -> int:
        return inputs_before(self.projection, self.embeddings.shape[1])

    @property
    def outputs(self) -> int:
        return int(self.scores.shape[1])

    @cached_property
    def _points(self) -> Points:
        return Points(self.embeddings)

    def predict(self, features: Floats) -> Floats:
        squares = self._points.squared_distances(projected(features, self.projection))
        count = min(self.k, len(self.scores))
        rows = np.argpartition(squares, count - 1, axis=1)[:, :count]
        scores = self.scores[rows]
        weights = is_known = ~np.isnan(scores)
        if self.is_weighted:
            squares = np.take_along_axis(squares, rows, axis=1)
            weights = is_known * (squares.max(axis=1, keepdims=True) - squares + _LEAST_WEIGHT)[:, :, None]
            scores = scores * weights
        means: Floats = scores.sum(axis=1, where=is_known, dtype=np.float64) / weights.sum(axis=1)
        if self.trend is None:
            return means
        trend = self.trend.predict(features)
        return np.where(np.isnan(means), trend, (means + trend) / 2)


class UpstreamKnn(Upstream):
    """Each label's share of the neighbours' votes. A vote is mostly its row's quality, and partly its speed."""

    k: PositiveInt
    embeddings: Matrix
    labels: Items[Name]
    qualities: Items[float] | None = None
    latencies: Items[float] | None = None

    @model_validator(mode="after")
    def _fits(self) -> Self:
        given = {key: len(rows) for key in ("qualities", "latencies") if (rows := getattr(self, key))}
        same_size(embeddings=len(self.embeddings), labels=len(self.labels), **given)
        return self

    @property
    def inputs(self) -> int:
        return int(self.embeddings.shape[1])

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.labels))

    @cached_property
    def _points(self) -> Points:
        return Points(self.embeddings)

    @cached_property
    def _votes(self) -> Floats:
        """A row for each sample, with its vote in its label's column."""
        quality = np.maximum(self.qualities or _ASSUMED_QUALITY, _LEAST_QUALITY)
        latencies_ns = np.array(self.latencies or [0.0])
        speed = 1 - (latencies_ns - latencies_ns.min()) / max(np.ptp(latencies_ns), 1)
        columns = {name: column for column, name in enumerate(self.names)}
        votes = np.zeros((len(self.labels), len(columns)))
        own = np.arange(len(self.labels)), [columns[label] for label in self.labels]
        votes[own] = _QUALITY_SHARE * quality + (1 - _QUALITY_SHARE) * speed
        return votes

    def predict(self, features: Floats) -> Floats:
        totals = self._votes[self._points.nearest(features, self.k)].sum(axis=1)
        return np.where(totals > 0, totals / totals.sum(axis=1, keepdims=True), np.nan)
