"""Fits the `domain` signal to labelled prompts, and scores it on others."""

import csv
import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import numpy as np

from selector.model.resources import TextEncoder
from selector.signals.learned.domain_artifact import DomainArtifact, Rows, kernel
from selector.signals.learned.domains import DomainModel, claimed_subjects, encode_banks, unrelated_cosine
from selector.signals.learned.subjects import OTHER, TOPICS, plain, subjects_by_name
from selector.trained.format import MAX_LABELS
from streams.errors import BadInput
from streams.tools.traffic.table import BadLines, open_input, rows
from streams.tools.training import cells
from streams.tools.training.reading import MAX_CELL_CHARACTERS, MAX_PROMPTS, PROMPT_COLUMNS, text_key

MATCH_PROBABILITY = 0.5
LEAST_PER_LABEL = 5
_COLUMNS = {"prompt": PROMPT_COLUMNS, "label": ("label", "domain", "category", "subject", "topic", "class")}
_MAX_LABEL_CHARACTERS = 256
_MAX_CENTRES = 2048  # keeps a prediction well under a millisecond
_ROWS_A_STEP = 4096
_GAMMA, _RIDGE = 1.8, 0.1
_TOPICS_A_SUBJECT, _MAX_LIFT = 15, 3


class Labelled(NamedTuple):
    key: bytes
    text: str
    label: str


class LabelReader:
    """Labels that differ only in case, or in `_`, `-` and spaces, are one, spelt as it first was."""

    def __init__(self) -> None:
        self._spellings: dict[str, str] = {}
        self._bad: list[BadLines] = []

    def read(self, sources: Iterable[str]) -> list[Labelled]:
        """One for each distinct prompt, so that no split can put a prompt on both sides."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
        found: dict[bytes, Labelled] = {}
        for source in sources:
            self._bad.append(bad := BadLines(source))
            has_rows = False
            with open_input(source) as file:
                for line, row in rows(file, source, _COLUMNS, "label", bad):
                    try:
                        each, has_rows = self._labelled(row), True
                        if found.setdefault(each.key, each).label != each.label:
                            raise ValueError("an earlier line gives this prompt another label")
                    except ValueError as problem:
                        bad.add(line, problem)
                    if len(found) > MAX_PROMPTS:
                        raise BadInput(
                            f"{source} passes the limit of {MAX_PROMPTS:,} prompts. Train on a sample."
                        )
                    if len(self._spellings) > MAX_LABELS:
                        raise BadInput(f"{source} passes the limit of {MAX_LABELS} labels.")
            if not has_rows:
                raise BadInput(f"{source} has no usable rows. Each needs a `prompt` and a `label`.")
        return list(found.values())

    def check_lines(self) -> None:
        for bad in self._bad:
            bad.check()

    def _labelled(self, row: dict[str, Any]) -> Labelled:
        text, label = (cells.text(row.get(key, ""), key) for key in _COLUMNS)
        for key, value in (("prompt", text), ("label", plain(label))):
            if not value:
                raise ValueError(f"has no {key} (known names: {', '.join(_COLUMNS[key])})")
        label = " ".join(label.split())
        if len(label) > _MAX_LABEL_CHARACTERS or not label.isprintable():
            raise ValueError(f"a label should be 1 to {_MAX_LABEL_CHARACTERS} printable characters")
        return Labelled(text_key(text), text, self._spellings.setdefault(plain(label), label))


def shuffled(prompts: Iterable[Labelled], seed: int) -> list[Labelled]:
    """The order depends on the prompts and the seed, and not on the order of the file."""
    return sorted(prompts, key=lambda each: hashlib.blake2b(each.key, key=seed.to_bytes(8)).digest())


def split(prompts: Sequence[Labelled], test_share: float) -> tuple[list[Labelled], list[Labelled]]:
    """(to train on, to test on), with the same share of each label held out."""
    counts = Counter(each.label for each in prompts)
    wanted = {label: min(count - 1, max(1, round(test_share * count))) for label, count in counts.items()}
    parts: tuple[list[Labelled], list[Labelled]] = [], []
    for each in prompts:
        parts[wanted[each.label] > 0].append(each)
        wanted[each.label] -= 1
    return parts


def check_enough(prompts: Sequence[Labelled]) -> None:
    for label, count in sorted(Counter(each.label for each in prompts).items()):
        if count < LEAST_PER_LABEL:
            raise BadInput(
                f"The label {label!r} has {count} distinct prompts beside those held out, and needs {LEAST_PER_LABEL}."
            )


def fit(embeddings: Rows, labels: Sequence[str], encoder: TextEncoder, encoder_name: str) -> DomainArtifact:
    """Kernel ridge regression. The topics of the usual subjects are further rows, so that other prompts have a label."""
    meanings = subjects_by_name(labels)
    meant = np.array([meanings[label] for label in labels])
    banks = {label: embeddings[meant == label] for label in sorted(set(meanings.values()))}
    subjects = encode_banks(TOPICS, encoder)
    claims = claimed_subjects({k: v for k, v in banks.items() if k not in TOPICS}, subjects, banks)
    for subject, topics in subjects.items():
        label = claims.get(subject, subject)
        banks[label] = np.concatenate([topics, banks[label]]) if label in banks else topics

    # Labels take turns, so that a rare one keeps its rows among the centres.
    turns = zip_longest(*([(at, row) for row in bank] for at, bank in enumerate(banks.values())))
    columns, ordered = zip(*filter(None, chain.from_iterable(turns)), strict=True)
    features, targets = np.array(ordered), np.eye(len(banks))[list(columns)]
    centres, gamma = features[:_MAX_CENTRES], _GAMMA / (1 - unrelated_cosine(subjects))
    coefficients = _coefficients(features, targets, centres, gamma)
    if OTHER not in (trained := set(meanings.values())):
        # Any prompt is more like other prompts than like a topic, so a subject with only topics would never win.
        lift = np.clip((len(labels) / len(trained) / _TOPICS_A_SUBJECT) ** 0.5, 1, _MAX_LIFT)
        coefficients[:, [label not in trained for label in banks]] *= lift
    return DomainArtifact(tuple(banks), encoder_name, encoder.digest, gamma, centres, coefficients)


def _coefficients(features: Rows, targets: Any, centres: Rows, gamma: float) -> Rows:
    between, identity = kernel(centres, centres, gamma).astype(np.float64), np.eye(len(centres))
    if len(centres) == len(features):
        return np.linalg.solve(between + _RIDGE * identity, targets).astype(np.float32)
    # The small diagonal keeps the system solvable when two centres are the same.
    left, right = _RIDGE * between + 1e-4 * identity, np.zeros((len(centres), targets.shape[1]))
    for at in range(0, len(features), _ROWS_A_STEP):
        mapped = kernel(features[at : at + _ROWS_A_STEP], centres, gamma).astype(np.float64)
        left += mapped.T @ mapped
        right += mapped.T @ targets[at : at + _ROWS_A_STEP]
    return np.linalg.solve(left, right).astype(np.float32)


def matches(model: DomainModel, embeddings: Rows) -> list[str | None]:
    """For each prompt, the rule that has at least half of the probability, if any has."""
    return [_match(model.probabilities(each)) for each in embeddings]


def _match(probabilities: Mapping[str, float]) -> str | None:
    best = max(probabilities, key=probabilities.__getitem__)
    return best if probabilities[best] >= MATCH_PROBABILITY else None
