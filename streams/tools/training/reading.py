"""Outcomes from files in any of three forms: a `scores` object, a column for each model, or a row for each score."""

import csv
import hashlib
import logging
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from statistics import fmean
from typing import Any

import numpy as np

from selector.schema.diagnostics import suggest
from selector.trained.format import MAX_LABELS
from streams.errors import BadInput
from streams.tools.traffic.table import BadLines, located_rows, match, open_input, plain_name
from streams.tools.training import cells
from streams.tools.training.outcomes import Outcomes, Prompt

log = logging.getLogger(__name__)

MAX_PROMPTS = 50_000
MAX_CELL_CHARACTERS = 2**20
_MAX_NAME_CHARACTERS = 256
_SAMPLED_ROWS = 2000
PROMPT_COLUMNS = ("prompt", "question", "query", "text", "input", "instruction", "prompt_text")
_COLUMNS = {
    "prompt": PROMPT_COLUMNS,
    "embedding": ("embedding", "embeddings", "vector"),
    "scores": ("scores",),
    "model": ("model", "model_name", "llm"),
    "score": ("score", "quality", "performance", "correct", "is_correct", "reward"),
    "input_tokens": ("input_tokens", "prompt_tokens"),
    "output_tokens": ("output_tokens", "completion_tokens"),
}
# Columns that can hold nothing but numbers up to 1, and are still not models.
_NOT_MODELS = {
    "id", "index", "unnamed0", "cluster", "clusterid", "split", "fold", "label", "answer", "weight",
    "difficulty", "temperature", "cost", "latency",
}  # fmt: skip
_OTHER = "column "  # keeps a file's own names apart from ours
_LACK = f"has no header with a prompt or an embedding, and scores. Known names: {', '.join(_COLUMNS['prompt'])}, embedding."


def _locate(names: Sequence[str]) -> dict[str, int]:
    if len(names) < 2:  # a title, or a header split at the wrong separator
        return {}
    ours = match(names, _COLUMNS)
    others = {
        _OTHER + name.strip().removeprefix("scores."): at
        for at, name in enumerate(names)
        if at not in ours.values()
    }
    return ours | others


class OutcomeReader:
    """Names are matched in any letter case. `spellings` gives ours for any that a file may use."""

    def __init__(
        self, models: Iterable[str] = (), spellings: Mapping[str, str] | None = None, max_score: float = 1.0
    ) -> None:
        self._spellings = {theirs.casefold(): ours for theirs, ours in (spellings or {}).items()}
        self._wanted = {self._spellings.setdefault(name.casefold(), name) for name in models}
        self._max_score = max_score
        self._dimension: int | None = None
        self._bad: list[BadLines] = []
        self._passed_over: set[str] = set()

    def read(self, sources: Iterable[str]) -> Outcomes:
        """Several scores or token counts of one model on one prompt are averaged."""
        prompts: dict[bytes, Prompt] = {}
        tallies: dict[str, dict[bytes, tuple[float, int]]] = {}
        inputs: dict[bytes, list[float]] = {}
        outputs: dict[bytes, dict[str, list[float]]] = {}
        for source in sources:
            for prompt, scores in self._scored(source):
                if prompt.input_tokens:
                    inputs.setdefault(prompt.key, []).append(prompt.input_tokens)
                for label, tokens in prompt.output_tokens.items():
                    outputs.setdefault(prompt.key, {}).setdefault(label, []).append(tokens)
                if prompt.key not in prompts or prompts[prompt.key].embedding is None:
                    prompts[prompt.key] = prompt
                for label, score in scores:
                    total, count = tallies.setdefault(label, {}).get(prompt.key, (0.0, 0))
                    tallies[label][prompt.key] = total + score, count + 1
                if len(prompts) > MAX_PROMPTS:
                    raise BadInput(
                        f"{source} passes the limit of {MAX_PROMPTS:,} prompts. Train on a sample."
                    )
                if len(tallies) > MAX_LABELS:
                    raise BadInput(
                        f"{source} passes the limit of {MAX_LABELS} models. Choose some with --model."
                    )
        labels, rows = sorted(tallies), {key: row for row, key in enumerate(prompts)}
        table = np.full((len(prompts), len(labels)), np.nan)
        for column, label in enumerate(labels):
            for key, (total, count) in tallies[label].items():
                table[rows[key], column] = total / count
        for key in inputs.keys() | outputs.keys():
            prompts[key] = replace(
                prompts[key],
                input_tokens=fmean(inputs[key]) if key in inputs else None,
                output_tokens={label: fmean(each) for label, each in outputs.get(key, {}).items()},
            )
        return Outcomes(tuple(labels), tuple(prompts.values()), table)

    def check_models(self, outcomes: Outcomes) -> None:
        for name in sorted(self._wanted.difference(outcomes.labels)):
            raise BadInput(
                f"There are no scores for --model {name!r}{suggest(name, self._passed_over) or '.'}"
            )
        if len(outcomes.labels) < 2:
            raise BadInput(
                f"A selector needs scores for two models or more, and there are some only for {outcomes.labels[0]!r}."
            )

    def check_lines(self) -> None:
        for bad in self._bad:
            bad.check()

    def _scored(self, source: str) -> Iterator[tuple[Prompt, list[tuple[str, float]]]]:
        self._bad.append(bad := BadLines(source))
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
        has_scores = False
        with open_input(source) as file:
            rows = located_rows(file, source, _locate, {"prompt", "embedding"}, _LACK, bad)
            sample = list(islice(rows, _SAMPLED_ROWS))
            not_scores = self._not_scores(source, [row for _, row in sample if not _names_its_models(row)])
            for line, row in chain(sample, rows):
                try:
                    if scores := self._scores(row, not_scores):
                        yield self._prompt(row, [label for label, _ in scores]), scores
                        has_scores = True
                except ValueError as problem:
                    bad.add(line, problem)
        if not has_scores:
            raise BadInput(
                f"{source} has no usable rows. Each needs a prompt, and a `scores` object, a column for each model, or `model` "
                f"and `score` columns, with values from 0 to {self._max_score:g} (see --max-score) or true and false."
            )

    def _not_scores(self, source: str, sample: list[dict[str, Any]]) -> set[str]:
        """The columns that mostly hold something else. In any other, what is not a score is a bad line."""
        if self._wanted:
            return set()
        leads: Counter[str] = Counter()
        for key, value in (cell for row in sample for cell in row.items()):
            if key.startswith(_OTHER) and not cells.is_unknown(value):
                try:
                    cells.score(value, self._max_score)
                    leads[key] += 1
                except ValueError:
                    leads[key] -= 1
        found = {key for key, lead in leads.items() if lead <= 0 or _is_bookkeeping(key)}
        if new := sorted({key.removeprefix(_OTHER) for key in found} - self._passed_over):
            log.info("%s: these columns are not taken as models: %.300s", source, ", ".join(map(repr, new)))
            self._passed_over.update(new)
        return found

    def _scores(self, row: dict[str, Any], not_scores: set[str]) -> list[tuple[str, float]]:
        if "scores" in row:
            given = {} if cells.is_unknown(row["scores"]) else cells.by_model(row["scores"])
        elif _names_its_models(row):
            given = {cells.text(row.get("model", ""), "model"): row.get("score")}
        else:
            given = {
                key.removeprefix(_OTHER): value
                for key, value in row.items()
                if key.startswith(_OTHER) and key not in not_scores
            }
        scores = []
        for name, value in given.items():
            if not cells.is_unknown(value) and (label := self._label(name.strip())):
                try:
                    scores.append((label, cells.score(value, self._max_score)))
                except ValueError as problem:
                    raise ValueError(f"the score of {label!r} {problem}") from None
        return scores

    def _label(self, name: str) -> str | None:
        if self._wanted and self._spellings.get(name.casefold()) not in self._wanted:
            if len(self._passed_over) < MAX_LABELS:
                self._passed_over.add(name)
            return None
        if not (0 < len(name) <= _MAX_NAME_CHARACTERS and name.isprintable()):
            raise ValueError(f"a model's name should be 1 to {_MAX_NAME_CHARACTERS} printable characters")
        return self._spellings.setdefault(name.casefold(), name)

    def _prompt(self, row: dict[str, Any], labels: Sequence[str]) -> Prompt:
        text = cells.text(row.get("prompt", ""), "prompt") or None
        embedding = None if cells.is_unknown(row.get("embedding")) else cells.embedding(row["embedding"])
        if embedding is not None:
            self._dimension = self._dimension or len(embedding)
            if len(embedding) != self._dimension:
                raise ValueError(
                    f"embedding: has {len(embedding)} dimensions, and the first had {self._dimension}"
                )
        if text:
            key = text_key(text)
        elif embedding is not None:
            key = hashlib.blake2b(embedding.tobytes(), digest_size=16).digest()
        else:
            raise ValueError(f"has no embedding and no prompt (known names: {', '.join(_COLUMNS['prompt'])})")
        inputs, outputs = (cells.tokens(row.get(name), name) for name in ("input_tokens", "output_tokens"))
        return Prompt(key, text, embedding, inputs, {} if outputs is None else dict.fromkeys(labels, outputs))


def text_key(text: str) -> bytes:
    """Saving a file again can change its line ends and its accents' encoding, and the prompt is the same."""
    return hashlib.blake2b(
        unicodedata.normalize("NFC", " ".join(text.split())).encode(), digest_size=16
    ).digest()


def _names_its_models(row: dict[str, Any]) -> bool:
    return not row.keys().isdisjoint(("scores", "model", "score"))


def _is_bookkeeping(key: str) -> bool:
    name = key.removeprefix(_OTHER)
    return not name or plain_name(name) in _NOT_MODELS
