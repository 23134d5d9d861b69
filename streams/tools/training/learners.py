"""Fits each algorithm with scikit-learn, and turns the result into a predictor that needs only numpy.

All four learn every model's expected score. The best model is no label to learn: on most prompts several tie.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from math import ceil
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.decomposition import TruncatedSVD
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPRegressor

from selector.trained.arrays import Floats, Predictor, projected
from selector.trained.kmeans import Kmeans
from selector.trained.knn import Knn
from selector.trained.mlp import Linear, Mlp, Relu
from selector.trained.svm import Svm

Settings = dict[str, Any]
# These two keep a prediction well under a millisecond.
KNN_DIMENSIONS = 128
SVM_VECTORS = 1024
_MANY_ROWS = 1000
# The main directions of the embeddings tell the broad topic. With noisy scores, the others add mostly noise.
_TREND: Settings = {"dimensions": 20, "gamma": 1.5, "alpha": 10}
_TREND_VECTORS = 512
_HIDDEN_UNITS = 64
_MLP_BATCH_ROWS = 200
_MLP_STEPS = 1000
_MLP_MAX_EPOCHS = 100


class Fit(Protocol):
    def __call__(
        self, features: Floats, scores: Floats, grid: Sequence[Settings], seed: int, further: int = 0
    ) -> Iterator[Predictor]:
        """A predictor for each setting, so that they can share work.

        A row of features is an embedding of unit length, and then `further` others.
        """


class Learner(NamedTuple):
    # The settings worth trying on this many rows.
    grid: Callable[[int], list[Settings]]
    fit: Fit


def _known_together(scores: Floats) -> Iterator[tuple[NDArray[np.bool_], list[int]]]:
    """(rows, columns) with no gaps. scikit-learn takes none, and filling one would invent a score."""
    columns: dict[bytes, list[int]] = {}
    for column, is_known in enumerate(~np.isnan(scores.T)):
        columns.setdefault(is_known.tobytes(), []).append(column)
    for rows, group in columns.items():
        yield np.frombuffer(rows, np.bool_), group


def _projection(features: Floats, further: int, dimensions: int | None, seed: int) -> Floats | None:
    embeddings = features[:, : features.shape[1] - further]
    if dimensions is None or embeddings.shape[1] <= dimensions:
        return None
    components: Floats = TruncatedSVD(dimensions, random_state=seed).fit(embeddings).components_
    return components


def _knn(
    features: Floats, scores: Floats, grid: Sequence[Settings], seed: int, further: int = 0
) -> Iterator[Predictor]:
    projection = _projection(features, further, KNN_DIMENSIONS, seed) if len(features) > _MANY_ROWS else None
    rows, trend = projected(features, projection), None
    if any(settings.get("blend") for settings in grid):
        (trend,) = _svm(features, scores, [_TREND], seed, further)
    for settings in grid:
        blend: Settings = {"is_weighted": True, "trend": trend} if settings.get("blend") else {}
        yield Knn(k=settings["k"], embeddings=rows, scores=scores, projection=projection, **blend)


def _kmeans(
    features: Floats, scores: Floats, grid: Sequence[Settings], seed: int, further: int = 0
) -> Iterator[Predictor]:
    for settings in grid:
        with warnings.catch_warnings(
            action="ignore", category=ConvergenceWarning
        ):  # fewer points than clusters
            model = KMeans(settings["clusters"], n_init=1, max_iter=50, random_state=seed).fit(features)
        members = model.labels_ == np.arange(settings["clusters"])[:, None]
        totals, counts = members @ np.nan_to_num(scores), members @ (~np.isnan(scores)).astype(float)
        # One more row at the overall mean keeps a small or unscored cluster from extremes.
        yield Kmeans(
            centroids=model.cluster_centers_, scores=(totals + np.nanmean(scores, axis=0)) / (counts + 1)
        )


def _svm(
    features: Floats, scores: Floats, grid: Sequence[Settings], seed: int, further: int = 0
) -> Iterator[Predictor]:
    """A least-squares SVM. The usual loss would learn the median, which for pass or fail is 0 or 1."""
    for (gamma, dimensions), alike in groupby(grid, lambda each: (each["gamma"], each.get("dimensions"))):
        alphas = [settings["alpha"] for settings in alike]
        projection = _projection(features, further, dimensions, seed)
        vectors = min(_TREND_VECTORS if dimensions else SVM_VECTORS, len(features))
        kernel = Nystroem(gamma=gamma, n_components=vectors, random_state=seed)
        mapped = kernel.fit_transform(projected(features, projection).astype(np.float64))
        weights = np.zeros((len(alphas), scores.shape[1], mapped.shape[1]))
        intercepts = np.zeros(weights.shape[:2])
        for rows, columns in _known_together(scores):
            # A copy of the targets for each alpha lets one fit serve them all.
            ridge = Ridge(np.repeat(alphas, len(columns)))
            ridge.fit(mapped[rows], np.tile(scores[rows][:, columns], len(alphas)))
            weights[:, columns] = ridge.coef_.reshape(len(alphas), len(columns), -1)
            intercepts[:, columns] = np.reshape(ridge.intercept_, (len(alphas), -1))
        for weight, intercept in zip(weights, intercepts, strict=True):
            coefficients = (weight @ kernel.normalization_).T
            yield Svm(
                gamma=gamma,
                support_vectors=kernel.components_,
                coefficients=coefficients,
                intercepts=intercept,
                projection=projection,
            )


def network(alpha: float, rows: int, seed: int) -> Any:
    epochs = min(_MLP_MAX_EPOCHS, ceil(_MLP_STEPS / ceil(rows / _MLP_BATCH_ROWS)))
    return MLPRegressor(
        hidden_layer_sizes=(_HIDDEN_UNITS,),
        alpha=alpha,
        batch_size=min(_MLP_BATCH_ROWS, rows),
        learning_rate_init=0.002,
        max_iter=epochs,
        n_iter_no_change=epochs,
        random_state=seed,
    )


def _mlp(
    features: Floats, scores: Floats, grid: Sequence[Settings], seed: int, further: int = 0
) -> Iterator[Predictor]:
    """Models with the same gaps share a network. Side by side, the networks are one wider network."""
    groups = list(_known_together(scores))
    for settings in grid:
        hidden, hidden_bias = [], []
        output, bias = np.zeros((scores.shape[1], len(groups), _HIDDEN_UNITS)), np.nanmean(scores, axis=0)
        for at, (rows, columns) in enumerate(groups):
            targets = (scores[rows][:, columns] - bias[columns]).astype(np.float32)
            model = network(settings["alpha"], len(targets), seed)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # it stops by steps
                # scikit-learn takes Ctrl-C as the end of training, and only warns.
                warnings.filterwarnings("error", "Training interrupted")
                try:
                    model.fit(features[rows], targets if len(columns) > 1 else targets[:, 0])
                except UserWarning:
                    raise KeyboardInterrupt from None
            hidden.append(model.coefs_[0].T)
            hidden_bias.append(model.intercepts_[0])
            output[columns, at] = model.coefs_[1].T
            bias[columns] += model.intercepts_[1]
        first = Linear(weight=_rounded(np.concatenate(hidden)), bias=np.concatenate(hidden_bias))
        last = Linear(weight=_rounded(output.reshape(len(bias), -1)), bias=bias)
        yield Mlp(feature_dim=features.shape[1], layers=[first, Relu(), last])


def _rounded(weights: Floats) -> Floats:
    """An unused unit's weights decay to subnormal numbers, which a processor multiplies many times slower."""
    return np.where(np.abs(weights) < 1e-12, 0, weights)


def _knn_grid(rows: int) -> list[Settings]:
    blend = {"blend": True} if rows > _MANY_ROWS else {}
    return [{"k": k} | blend for k in (5, 12, 25, 50, 100, 200, 400) if k <= rows / 2]


def _svm_grid(rows: int) -> list[Settings]:
    alphas = (0.3, 1, 3, 10, 30)
    broad = [_TREND | {"alpha": alpha} for alpha in alphas if rows > _MANY_ROWS]
    return broad + [{"gamma": gamma, "alpha": alpha} for gamma in (0.5, 1.5) for alpha in alphas]


LEARNERS = {
    "knn": Learner(_knn_grid, _knn),
    "kmeans": Learner(
        lambda rows: [{"clusters": n} for n in (2, 4, 8, 16, 32, 64, 128) if n <= rows / 4], _kmeans
    ),
    "svm": Learner(_svm_grid, _svm),
    "mlp": Learner(lambda _: [{"alpha": alpha} for alpha in (0.01, 0.03, 0.1, 0.3)], _mlp),
}
