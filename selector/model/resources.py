"""The files and models that a policy names and the core cannot fetch."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

DEFAULT_ENCODER = "Xenova/all-MiniLM-L6-v2"


class ResourceMissing(Exception):
    """A file or a model that is not to be had here. Its text says why."""


class TextEncoder(Protocol):
    dimension: int
    digest: str

    def encode(self, texts: Sequence[str]) -> "NDArray[np.float32]": ...

    def windows(self, text: str) -> list[str]:
        """Overlapping pieces that each fit the model's token limit and together cover the text."""


class TextClassifier(Protocol):
    labels: list[str]  # in the order of the model's outputs, and with their BIO prefixes
    is_token_level: bool

    def probabilities(self, texts: Sequence[str]) -> list[dict[str, float]]:
        """The probability of each label, for each text as cut at the model's length. Not for a token classifier."""

    def entities(self, text: str) -> list[tuple[str, float]]:
        """The type and confidence of each entity in the whole text. Only for a token classifier."""

    def windows(self, text: str) -> list[str]:
        """Overlapping pieces that each fit the model's token limit and together cover the text."""


class Resources:
    """This base has none of them."""

    def file(self, path: str, max_bytes: int) -> bytes:
        raise ResourceMissing("files are not read when a policy is compiled from text alone")

    def encoder(self, name: str) -> TextEncoder:
        raise ResourceMissing("no encoder is loaded when a policy is compiled from text alone")

    def classifier(self, name: str) -> TextClassifier:
        raise ResourceMissing("no classifier is loaded when a policy is compiled from text alone")
