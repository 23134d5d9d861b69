"""Chooses an algorithm's settings by cross-validation. It is never given the test part."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import numpy as np

from selector.trained import Artifact
from selector.trained.arrays import Floats, Predictor
from selector.trained.artifact import features_of
from streams.errors import BadInput
from streams.tools.training.learners import LEARNERS, Settings
from streams.tools.training.progress import Track, quietly
from streams.tools.training.sizes import fit_scale

_FOLDS = 5
# Once this many rows have been predicted, further folds cost time and change little.
_ENOUGH_ROWS = 6000
_ROWS_A_STEP = 256


@dataclass(frozen=True)
class Tuned:
    artifact: Artifact  # fitted on every row
    settings: Settings
    error: float
    # For the rows that were validated, which are the first: predictions by fits that had not seen them, and the truth.
    expected: Floats
    scores: Floats


def predictions(artifact: Artifact, embeddings: Floats, sizes: Floats | None = None) -> Floats:
    steps = [slice(at, at + _ROWS_A_STEP) for at in range(0, len(embeddings), _ROWS_A_STEP)]
    return np.concatenate(
        [
            artifact.predict_many(embeddings[rows], None, None if sizes is None else sizes[rows])
            for rows in steps
        ]
    )


def gap_error(expected: Floats, scores: Floats) -> float:
    """The mean squared error, less the part that a prompt's models share: that part changes no choice.

    A prompt with one score has no gap to compare, and counts whole. No opinion counts as the model's mean.
    """
    is_known = ~np.isnan(scores)
    means = np.nansum(scores, axis=0) / np.maximum(1, is_known.sum(axis=0))
    errors = np.where(np.isnan(expected), means, expected) - scores
    shared = np.where(is_known.sum(axis=1) > 1, np.nanmean(errors, axis=1), 0)
    return float(np.nanmean((errors - shared[:, None]) ** 2))


def tune(
    algorithm: str,
    labels: tuple[str, ...],
    embeddings: Floats,
    scores: Floats,
    seed: int,
    track: Track = quietly,
    sizes: Floats | None = None,
) -> Tuned:
    """The rows must be shuffled already, and be of distinct prompts."""
    scale = None if sizes is None else fit_scale(sizes)
    learner, features, seed = LEARNERS[algorithm], features_of(embeddings, sizes, scale), seed % 2**32
    further = features.shape[1] - embeddings.shape[1]
    folds = np.array_split(np.arange(len(scores)), _FOLDS)
    folds = folds[: ceil(_ENOUGH_ROWS / len(folds[0]))]
    grid = learner.grid(len(scores) - len(folds[0]))

    def artifact(predictor: Predictor) -> Artifact:
        return Artifact(algorithm, labels, embeddings.shape[1], predictor, size_scale=scale)

    def trials() -> Iterator[Floats]:
        for fold in folds:
            others = np.delete(scores, fold, axis=0)
            if np.isnan(others).all(axis=0).any():
                raise BadInput(
                    "One model has too few scores to validate on. Add more, or try another --seed."
                )
            for predictor in learner.fit(np.delete(features, fold, axis=0), others, grid, seed, further):
                yield predictions(
                    artifact(predictor), embeddings[fold], None if sizes is None else sizes[fold]
                )

    results = list(track(trials(), len(folds) * len(grid), f"Validating {algorithm}"))
    truth = scores[np.concatenate(folds)]
    by_setting = [np.concatenate(results[at :: len(grid)]) for at in range(len(grid))]
    errors = [gap_error(expected, truth) for expected in by_setting]
    best = int(np.argmin(errors))
    (predictor,) = learner.fit(features, scores, [grid[best]], seed, further)
    return Tuned(artifact(predictor), grid[best], errors[best], by_setting[best], truth)
