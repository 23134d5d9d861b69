"""The parts that every learned signal is made of: a model, the texts to give it, and a way to read its answers."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from selector.signals.facts import Reading

Readings = dict[str, Reading]
# What a scorer reads: the last user message shortened, all of it, every turn, or the last user turns.
Scope = Literal["summary", "message", "history", "turns", "reply"]


class Lacking(Exception):
    """Why a signal cannot be computed. Its text is shown after a colon."""


@dataclass(frozen=True, eq=False)
class Model:
    """Scorers that share one have their texts run together, each text once."""

    name: str
    run: Callable[[Sequence[str]], Sequence[Any]]
    windows: Callable[[str], list[str]] = lambda text: [text]
    max_characters: int = 64_000  # of one text that is to be read whole
    is_quick: bool = False


@dataclass(frozen=True)
class Piece:
    text: str
    output: Any  # what the model made of it
    for_guard: bool = False
    earlier: Sequence[Any] = ()  # with the scope `turns`, the outputs for earlier user turns, newest first


@dataclass(frozen=True)
class Scorer:
    """Where several have the same key, any one's match counts, and a miss needs them all."""

    keys: Collection[str]
    model: Model
    read: Callable[[Piece], Readings]
    scope: Scope = "summary"
    turns: int = 0  # how many earlier user turns it needs


def scored(matched: bool, score: float) -> Reading:
    """For a score that projections may read raw, such as a cosine."""
    return Reading(matched, min(1.0, max(0.0, score)), score)


def rounded(number: float) -> float:
    """The digits beyond these vary with the size of a batch."""
    return round(float(number), 5)
