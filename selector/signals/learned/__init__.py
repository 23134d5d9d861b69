"""Signals that read what a prompt means, with an encoder, a classifier or patterns."""

from collections.abc import Callable, Collection, Sequence
from copy import deepcopy
from typing import Any

from pydantic_core import to_jsonable_python

from selector.model.resources import Resources
from selector.schema.diagnostics import Diagnostics, dotted
from selector.schema.section import KeyPath
from selector.schema.typed import to_section
from selector.signals.base import Complexity, Learned
from selector.signals.facts import TYPE_BY_LIST, Reading
from selector.signals.facts import Ask as Ask
from selector.signals.learned import classified, computing, scans, similarity
from selector.signals.learned.build import Build
from selector.signals.learned.catalog import Catalog
from selector.signals.learned.knowledge import KnowledgeBases
from selector.signals.learned.languages import language
from selector.signals.learned.models import Models
from selector.signals.learned.scorer import Lacking, Scorer
from selector.signals.schema import Rule, Signals

_LIST_BY_TYPE = {TYPE_BY_LIST.get(name, name): name for name in Signals.model_fields}
_Builder = Callable[[Any, Build], None]
_BUILDERS: dict[str, _Builder] = {
    "embedding": similarity.embedding,
    "complexity": similarity.complexity,
    "reask": similarity.reask,
    "preference": similarity.preference,
    "jailbreak": scans.jailbreak,
    "pii": scans.pii,
    "domain": classified.domain,
    "fact_check": classified.fact_check,
    "user_feedback": classified.user_feedback,
    "modality": classified.modality,
    "classifier": classified.classifier,
    "language": language,
}


class LearnedSignals:
    """Owns one recipe's scorers. It loads a model only for a type in `used`, and changes nothing once built."""

    def __init__(
        self,
        signals: Signals,
        used: Collection[str],
        model_catalog: Any,
        default_encoder: str | None,
        resources: Resources,
        path: KeyPath,
        diagnostics: Diagnostics,
    ) -> None:
        self._models = Models(Catalog(model_catalog, diagnostics), default_encoder, resources, diagnostics)
        self._bases = KnowledgeBases()
        self._builders: dict[str, _Builder] = {**_BUILDERS, "kb": self._bases.signals}
        self._scorers: dict[str, list[Scorer]] = {}
        self.methods: dict[str, str] = {}  # for each key that can be computed, with what
        self.lacking: dict[str, str] = {}  # for every other key, why not
        declared: dict[str, object] = {}
        for kind in sorted({key.partition(":")[0] for key in used}):
            rules: list[Learned] = getattr(signals, _LIST_BY_TYPE[kind]) if kind in _LIST_BY_TYPE else []
            build = Build(kind, sorted(key for key in used if key.startswith(f"{kind}:")), self._models)
            self._add(build, _well_formed(rules, build, (*path, "signals"), diagnostics))
            declared[kind] = [_settings(rule) for rule in rules]
        self.computable = frozenset(self.methods)
        self.quick_kinds = frozenset(
            kind for kind, scorers in self._scorers.items() if all(each.model.is_quick for each in scorers)
        )
        read = [declared, self._models.catalog.read, self._models.files, default_encoder]
        self.identity: object = read if used else None

    def _add(self, build: Build, rules: Sequence[Learned]) -> None:
        reason = "no signal of that name is declared"
        try:
            if build.kind == "kb_metric":
                self._bases.metrics(build)
            elif rules and (builder := self._builders.get(build.kind)):
                builder(rules, build)
            elif rules:
                raise Lacking(
                    "it needs Semantic Router's safety classifier; a `classifier` signal runs any other"
                )
        except Lacking as problem:
            reason = str(problem)
        for key in build.used:
            if names := [each.model.name for each in build.scorers if key in each.keys]:
                self.methods[key] = " and ".join(filter(None, names)) + f"; {build.caveat}" * bool(
                    build.caveat
                )
            else:
                self.lacking[key] = build.lacking.get(key) or build.lacking.get(
                    key.rpartition(":")[0], reason
                )
        if scorers := [each for each in build.scorers if any(key in each.keys for key in build.used)]:
            self._scorers[build.kind] = scorers

    def compute(self, asks: Sequence[Ask]) -> list[dict[str, Reading]]:
        """A signal that cannot be settled, since the text is too long or its model failed, is left out."""
        return [
            {key: reading for key, reading in readings.items() if key in self.computable}
            for readings in computing.compute(asks, self._scorers)
        ]


def _well_formed(
    rules: Sequence[Learned], build: Build, path: KeyPath, diagnostics: Diagnostics
) -> list[Learned]:
    sound = []
    for position, rule in enumerate(rules):
        wrong = list(rule.wrong_keys())
        if isinstance(rule, Complexity):
            wrong += _composer(rule)[1]
        for inner, problem in wrong:
            diagnostics.warn((*path, _LIST_BY_TYPE[build.kind], position, *inner), problem)
        if wrong:
            build.lacking[build.key(rule.name)] = f"its {dotted(wrong[0][0])} is wrong"
        else:
            sound.append(rule)
    return sound


def _settings(rule: Learned) -> object:
    """The keys that `model_dump` leaves out, where they differ from their defaults."""
    fields = type(rule).model_fields
    own = {
        key: value
        for key, value in rule
        if fields[key].exclude and value != fields[key].get_default(call_default_factory=True)
    }
    return to_jsonable_python(own)


def _composer(entry: Complexity) -> tuple[Rule | None, list[tuple[KeyPath, str]]]:
    if not entry.composer:
        return None, []
    found = Diagnostics("")
    rule = to_section(Rule, deepcopy(entry.composer), found, ("composer",))
    return None if found.faults else rule, found.faults


def composers(signals: Signals) -> dict[str, Rule]:
    """By the name of a complexity rule, the rule over other signals that must hold as well."""
    return {entry.name: rule for entry in signals.complexity if (rule := _composer(entry)[0])}
