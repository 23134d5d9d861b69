"""Knowledge bases: a bank for each label, read from a file. They give `kb` signals and `kb_metric` numbers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from selector.schema.diagnostics import suggest
from selector.signals.base import MAX_BANK_TEXTS, Kb
from selector.signals.facts import Reading
from selector.signals.learned.build import Build
from selector.signals.learned.catalog import KbEntry
from selector.signals.learned.models import Models, parsed_json
from selector.signals.learned.scorer import Lacking, Piece, Readings, Scorer, rounded, scored

Scores = dict[str, float]  # by label
Reader = Callable[[Scores], Reading]


class KnowledgeBase:
    def __init__(self, name: str, models: Models) -> None:
        entries = models.catalog.raw("kbs")
        names = [models.catalog.raw("kbs", n, "name") for n in range(len(entries or ()))]
        if name not in names:
            theirs = ", and Semantic Router's own is not included" * (name in ("privacy_kb", "mmlu_kb"))
            raise Lacking(f"global.model_catalog.kbs has no knowledge base {name!r}{theirs}")
        self._entry = entry = models.catalog.block(KbEntry, "kbs", names.index(name))
        path = f"{entry.source.path.rstrip('/') or '.'}/{entry.source.manifest}"
        self._banks = {
            label: models.bank(texts, entry.prototype_scoring, f"exemplars for {label!r} in {path}")
            for label, texts in _exemplars(parsed_json(models.file(path), path), path).items()
        }

    def scores(self, vector: Any) -> Scores:
        return {label: bank.score(vector) for label, bank in self._banks.items()}

    def signal(self, rule: Kb) -> Reader:
        if rule.target is None:
            raise Lacking("it has no target")
        name, is_group = rule.target.value, rule.target.kind == "group"
        labels = self._group(name) if is_group else [self._label(name)]

        def read(scores: Scores) -> Reading:
            score = self._group_score(name, scores) if is_group else scores[name]
            if rule.match == "threshold":
                return scored(any(self._clears(label, scores) for label in labels), score)
            rivals = (
                {each: self._group_score(each, scores) for each in self._entry.groups} if is_group else scores
            )
            return scored(name == max(sorted(rivals), key=rivals.__getitem__), score)

        return read

    def metric(self, name: str) -> Reader:
        measures: dict[str, Callable[[Scores], float]] = {
            "best_score": lambda scores: max(scores.values()),
            "best_matched_score": lambda scores: max(
                (score for label, score in scores.items() if self._clears(label, scores)), default=0.0
            ),
        }
        for each in self._entry.metrics:
            if each.name == name:
                self._group(each.positive_group)
                self._group(each.negative_group)
            measures[each.name] = partial(self._margin, each.positive_group, each.negative_group)
        if name not in measures:
            raise Lacking(f"its knowledge base has no metric {name!r}{suggest(name, measures)}")
        return lambda scores: scored((value := measures[name](scores)) > 0, value)

    def _label(self, name: str) -> str:
        if name not in self._banks:
            raise Lacking(f"its knowledge base has no label {name!r}{suggest(name, self._banks)}")
        return name

    def _group(self, name: str) -> list[str]:
        if not self._entry.groups.get(name):
            raise Lacking(f"its knowledge base has no group {name!r}{suggest(name, self._entry.groups)}")
        return [self._label(label) for label in self._entry.groups[name]]

    def _clears(self, label: str, scores: Scores) -> bool:
        return scores[label] >= self._entry.label_thresholds.get(label, self._entry.threshold)

    def _group_score(self, name: str, scores: Scores) -> float:
        return max([0.0, *(scores.get(label, 0.0) for label in self._entry.groups[name])])

    def _margin(self, positive: str, negative: str, scores: Scores) -> float:
        return rounded(self._group_score(positive, scores) - self._group_score(negative, scores))


def _exemplars(data: dict[str, Any], path: str) -> dict[str, list[str]]:
    if not isinstance(labels := data.get("labels"), dict) or not labels:
        raise Lacking(f"{path} has no `labels`")
    exemplars = {}
    for label, entry in labels.items():
        texts = entry.get("exemplars") if isinstance(entry, dict) else None
        if not isinstance(texts, list) or len(texts) > MAX_BANK_TEXTS or not all(map(_is_text, texts)):
            raise Lacking(f"in {path}, {label!r} needs `exemplars`: up to {MAX_BANK_TEXTS:,} texts")
        exemplars[label] = texts
    return exemplars


def _is_text(value: object) -> bool:
    """JSON can spell half of a surrogate pair, which no tokenizer takes."""
    return isinstance(value, str) and not any("\ud800" <= each <= "\udfff" for each in value)


class KnowledgeBases:
    """Owns one recipe's knowledge bases, which both types share."""

    def __init__(self) -> None:
        self._loaded: dict[str, KnowledgeBase | Lacking] = {}

    def signals(self, rules: Sequence[Kb], build: Build) -> None:
        readers: dict[KnowledgeBase, dict[str, Reader]] = {}
        for rule in build.in_use(rules):
            with build.trying(rule.name):
                base = self._get(rule.kb, build.models)
                reader = base.signal(rule)
                readers.setdefault(base, {})[build.key(rule.name)] = reader
        _add_scorers(readers, build)

    def metrics(self, build: Build) -> None:
        readers: dict[KnowledgeBase, dict[str, Reader]] = {}
        for key in build.used:
            name, _, metric = key.partition(":")[2].rpartition(":")
            with build.trying(name, metric):
                base = self._get(name, build.models)
                reader = base.metric(metric)
                readers.setdefault(base, {})[key] = reader
        _add_scorers(readers, build)

    def _get(self, name: str, models: Models) -> KnowledgeBase:
        if name not in self._loaded:
            try:
                self._loaded[name] = KnowledgeBase(name, models)
            except Lacking as problem:
                self._loaded[name] = problem
        if isinstance(base := self._loaded[name], Lacking):
            raise base
        return base


def _add_scorers(readers: dict[KnowledgeBase, dict[str, Reader]], build: Build) -> None:
    def read(base: KnowledgeBase, piece: Piece) -> Readings:
        scores = base.scores(piece.output)
        return {key: reader(scores) for key, reader in readers[base].items()}

    for base, keys in readers.items():
        build.scorers.append(Scorer(keys, build.models.encoder()[1], partial(read, base)))
