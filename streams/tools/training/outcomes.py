"""Each model's score on each prompt, and the split into a part to train on and a part to test on."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from streams.errors import BadInput

LEAST_PROMPTS = 20
LEAST_SCORES = 10
# Resampling fewer gives an interval that looks sure and is not.
LEAST_HELD_OUT = 5


@dataclass(frozen=True, slots=True)
class Prompt:
    key: bytes  # a hash of the text, or of the embedding where there is no text
    text: str | None = field(repr=False)
    embedding: NDArray[np.float32] | None = field(repr=False)
    input_tokens: float | None = None
    output_tokens: Mapping[str, float] = field(default_factory=dict)  # by model


@dataclass(frozen=True)
class Outcomes:
    """One row for each distinct prompt, so that no split can put a prompt on both sides."""

    labels: tuple[str, ...]
    prompts: tuple[Prompt, ...]
    scores: NDArray[np.float64]  # a column for each label; NaN is unknown

    def __len__(self) -> int:
        return len(self.prompts)

    def take(self, rows: Sequence[int]) -> "Outcomes":
        return replace(self, prompts=tuple(self.prompts[at] for at in rows), scores=self.scores[list(rows)])

    def where(self, is_kept: Callable[[Prompt], bool]) -> "Outcomes":
        return self.take([at for at, prompt in enumerate(self.prompts) if is_kept(prompt)])

    def without(self, other: "Outcomes") -> "Outcomes":
        keys = {prompt.key for prompt in other.prompts}
        return self.where(lambda prompt: prompt.key not in keys)

    def with_labels(self, labels: Sequence[str]) -> "Outcomes":
        """These columns in this order. A prompt that is left with no score is dropped."""
        scores = np.full((len(self), len(labels)), np.nan)
        for column, label in enumerate(labels):
            if label in self.labels:
                scores[:, column] = self.scores[:, self.labels.index(label)]
        return Outcomes(tuple(labels), self.prompts, scores).take(
            np.flatnonzero(~np.isnan(scores).all(axis=1)).tolist()
        )

    def shuffled(self, seed: int) -> "Outcomes":
        """The order depends on the prompts and the seed, and not on the order of the file."""
        ranks = [hashlib.blake2b(each.key, key=seed.to_bytes(8)).digest() for each in self.prompts]
        return self.take(sorted(range(len(self)), key=ranks.__getitem__))

    def split(self, test_share: float, seed: int) -> tuple["Outcomes", "Outcomes"]:
        """(to train on, to test on)"""
        shuffled, count = self.shuffled(seed), min(len(self), max(1, round(test_share * len(self))))
        return shuffled.take(range(count, len(self))), shuffled.take(range(count))

    def check_enough(self) -> None:
        if len(self) < LEAST_PROMPTS:
            raise BadInput(
                f"Training needs {LEAST_PROMPTS} distinct prompts beside those held out, and has {len(self)}."
            )
        for label, count in zip(self.labels, (~np.isnan(self.scores)).sum(axis=0), strict=True):
            if count < LEAST_SCORES:
                raise BadInput(
                    f"{label!r} has {count} scores to train on, and needs {LEAST_SCORES}. "
                    "Add more, or name the other models with --model."
                )

    def check_enough_to_report(self) -> None:
        if len(self) < LEAST_HELD_OUT:
            raise BadInput(
                f"The report needs {LEAST_HELD_OUT} held-out prompts, and has {len(self)}. "
                "Raise --test-share, or give more with --test."
            )
