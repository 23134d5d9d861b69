"""How far the engine's state reaches into each partition."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(slots=True)
class Progress:
    # The next offsets to apply.
    requests: int
    completions: int
    # No decision that the state lacks lies below this offset of the journal.
    decisions: int = 0
    # Decisions that an earlier owner wrote for requests that it had not yet committed, by their offset.
    answered: dict[int, bytes] = field(default_factory=dict)
    # Completions below these were read before: their dead letters are written, their samples are held.
    lettered_until: int = 0
    sampled_until: int = 0
    slot: Literal[0, 1] = 0
