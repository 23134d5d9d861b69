"""The `domain` signal without a classifier: which rule's texts a prompt's embedding is nearest to."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from selector.signals.learned.subjects import OTHER, SYNONYMS, TOPICS

_TEMPERATURE = 0.02


class DomainRule(NamedTuple):
    name: str
    description: str | None = None
    examples: Sequence[str] = ()
    mmlu_categories: Sequence[str] = ()


class _Encoder(Protocol):
    dimension: int
    digest: str

    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]: ...


def _plain(name: str) -> str:
    words = " ".join(name.casefold().replace("_", " ").replace("-", " ").split())
    return SYNONYMS.get(words, words)


class DomainModel:
    """Subjects that no rule declares compete too. Their share goes to the rule for `other`, or else to none."""

    def __init__(self, rules: Sequence[DomainRule], encoder: _Encoder, artifact: bytes | None = None) -> None:
        if artifact is not None:
            raise ValueError("this is not a domain artifact from `selector train`")
        banks = {subject: list(topics) for subject, topics in TOPICS.items()}
        self._topics: dict[str, set[str]] = {}
        for rule in rules:
            topics = {_plain(name) for name in rule.mmlu_categories or [rule.name]}
            self._topics[rule.name] = topics
            for topic in topics:
                banks.setdefault(topic, [topic]).extend(filter(None, (rule.description, *rule.examples)))
        undeclared = set(banks).difference(*self._topics.values())
        for topics in self._topics.values():
            if OTHER in topics:
                topics |= undeclared
        self._banks = {topic: encoder.encode(texts) for topic, texts in banks.items()}

    def probabilities(self, embedding: Sequence[float] | NDArray[np.float32]) -> dict[str, float]:
        vector = np.asarray(embedding, np.float64)
        vector = vector / (np.linalg.norm(vector) or 1)
        scores = np.array([np.sort(bank @ vector)[-2:].mean() for bank in self._banks.values()])
        weights = np.exp((scores - scores.max()) / _TEMPERATURE)
        shares = dict(zip(self._banks, (weights / weights.sum()).tolist(), strict=True))
        return {name: min(1.0, sum(map(shares.__getitem__, topics))) for name, topics in self._topics.items()}
