"""The `domain` signal without a classifier: from the texts of the rules, or from a trained artifact.

The usual subjects compete with the rules, declared or not. Otherwise a lone rule would match every prompt.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from selector.model.resources import TextEncoder
from selector.signals.learned.domain_artifact import Rows, read_domain_artifact
from selector.signals.learned.subjects import OTHER, SYNONYMS, TOPICS, plain, subjects_by_name

# These three are shares of the way from the cosine of unrelated texts to 1, since encoders differ much in that cosine.
_TEMPERATURE = 0.012
_OWN_DOMAIN_BONUS = 0.07  # a rule has few texts, so its nearest is further away than a subject's
_SAME_SUBJECT = 0.45
# On the scale of an artifact's scores.
_TRAINED_TEMPERATURE = 0.03
_TRAINED_FLOOR = 0.1


class DomainRule(NamedTuple):
    name: str
    description: str | None = None
    examples: Sequence[str] = ()
    mmlu_categories: Sequence[str] = ()


class DomainModel:
    """Raises ValueError for an artifact that cannot be read, or that does not fit the rules or the encoder."""

    def __init__(
        self, rules: Sequence[DomainRule], encoder: TextEncoder, artifact: bytes | None = None
    ) -> None:
        self._scorer = _ByTexts(rules, encoder) if artifact is None else _ByArtifact(rules, encoder, artifact)
        labels, owned = self._scorer.labels, self._scorer.owned
        unowned = set(labels).difference(*owned.values())
        # The last column stands for a prompt that is like no label.
        self._columns = {
            name: [
                at for at, label in enumerate(labels) if label in own or (OTHER in own and label in unowned)
            ]
            + [len(labels)] * (OTHER in own)
            for name, own in owned.items()
        }

    def probabilities(self, embedding: ArrayLike) -> dict[str, float]:
        """By rule. The share of undeclared subjects goes to the rule for `other`, or else to none."""
        logits = self._scorer.logits(_direction(np.asarray(embedding, np.float64)))
        weights = np.exp(logits - logits.max(), dtype=np.float64)
        shares = (weights / weights.sum()).tolist()
        return {name: min(1.0, sum(shares[at] for at in columns)) for name, columns in self._columns.items()}


class _ByTexts:
    """A label scores the mean of two cosines: to its nearest text, and to the mean of its texts."""

    def __init__(self, rules: Sequence[DomainRule], encoder: TextEncoder) -> None:
        texts = {subject: list(topics) for subject, topics in TOPICS.items()}
        meanings = subjects_by_name(
            chain.from_iterable(rule.mmlu_categories or [rule.name] for rule in rules)
        )
        self.owned: dict[str, set[str]] = {}
        summaries = {}
        for rule in rules:
            own = self.owned[rule.name] = {meanings[name] for name in rule.mmlu_categories or [rule.name]}
            # The texts of a rule with several subjects belong to none of them alone.
            label = min(own) if len(own) == 1 else f"rule:{rule.name}"
            for each in sorted(own):
                texts.setdefault(each, [each])
            if written := [text for text in (rule.description, *rule.examples) if text and text.strip()]:
                texts.setdefault(label, []).extend(written)
                own.add(label)
            if not rule.mmlu_categories and label not in TOPICS:
                summaries[rule.name] = encoder.encode([label, rule.description or label])
        banks = encode_banks(texts, encoder)
        subjects = {subject: banks[subject][: len(topics)] for subject, topics in TOPICS.items()}
        for subject, name in claimed_subjects(summaries, subjects, chain(*self.owned.values())).items():
            self.owned[name].add(subject)

        self.labels = tuple(banks)
        self._rows = np.concatenate(list(banks.values()))
        self._starts = [0, *accumulate(map(len, banks.values()))][:-1]
        self._means = np.array([_direction(bank.sum(axis=0)) for bank in banks.values()])
        self._unrelated = unrelated_cosine(subjects)
        is_own = [label not in TOPICS and not label.startswith("rule:") for label in banks]
        self._bonuses = _OWN_DOMAIN_BONUS * np.array(is_own)

    def logits(self, vector: Rows) -> Rows:
        cosines = (np.maximum.reduceat(self._rows @ vector, self._starts) + self._means @ vector) / 2
        scores = (cosines - self._unrelated) / (1 - self._unrelated) + self._bonuses
        return np.append(scores, 0).astype(np.float32) / _TEMPERATURE


class _ByArtifact:
    def __init__(self, rules: Sequence[DomainRule], encoder: TextEncoder, content: bytes) -> None:
        self._artifact = artifact = read_domain_artifact(content)
        if (artifact.encoder_digest, artifact.centres.shape[1]) != (encoder.digest, encoder.dimension):
            raise ValueError(
                f"the artifact was trained with the encoder {artifact.encoder:.200}, and this one has other weights"
            )
        self.labels = artifact.labels
        self.owned = {rule.name: self._labels_of(rule) for rule in rules}

    def _labels_of(self, rule: DomainRule) -> set[str]:
        """A label of the rule's own name counts beside its categories, unless that name is another subject's."""
        names = [*rule.mmlu_categories, rule.name]
        if rule.mmlu_categories and SYNONYMS.get(plain(rule.name), plain(rule.name)) in TOPICS:
            names.pop()
        meant = {name if name in self.labels else SYNONYMS.get(name) for name in map(plain, names)}
        if not (found := {label for label in self.labels if label in meant}):
            raise ValueError(
                f"the artifact knows nothing of the domain {rule.name}; its labels are {', '.join(self.labels):.400}"
            )
        return found

    def logits(self, vector: Rows) -> Rows:
        scores = np.append(self._artifact.scores(vector[None])[0], _TRAINED_FLOOR)
        return scores.astype(np.float32) / _TRAINED_TEMPERATURE


def encode_banks(texts: Mapping[str, Sequence[str]], encoder: TextEncoder) -> dict[str, Rows]:
    rows = encoder.encode(list(chain(*texts.values())))
    return dict(zip(texts, np.split(rows, list(accumulate(map(len, texts.values())))[:-1]), strict=True))


def unrelated_cosine(subjects: Mapping[str, Rows]) -> float:
    """The mean cosine of two topics: about 0.1 for some encoders, and 0.8 for others."""
    mean = np.concatenate(list(subjects.values())).mean(axis=0)
    return min(0.99, float(mean @ mean))


def claimed_subjects(
    domains: Mapping[str, Rows], subjects: Mapping[str, Rows], declared: Iterable[str]
) -> dict[str, str]:
    """The undeclared subjects that one of `domains` means by another name, as `coding` means computer science."""
    means = np.array([_direction(bank.sum(axis=0)) for bank in subjects.values()])
    taken, claims = {OTHER, *declared}, []
    for name, rows in domains.items():
        cosines = means @ _direction(rows.sum(axis=0))
        usual = float(np.median(cosines))
        claims += [
            (cosine, subject, name)
            for subject, cosine in zip(subjects, cosines.tolist(), strict=True)
            if subject not in taken and cosine - usual > max(_SAME_SUBJECT * (1 - usual), 1e-6)
        ]
    return {subject: name for _, subject, name in sorted(claims)}


def _direction(vector: ArrayLike) -> Rows:
    return np.asarray(np.divide(vector, np.linalg.norm(vector) or 1), np.float32)
