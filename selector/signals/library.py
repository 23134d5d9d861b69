"""One recipe's signals and projections, by the `type:name` that rules call them."""

from collections.abc import Sequence
from math import exp, tanh
from typing import NamedTuple

from selector.schema.diagnostics import Diagnostics, suggest
from selector.schema.section import KeyPath
from selector.signals.base import Learned, Signal
from selector.signals.envelope import Metadata, RoleBinding
from selector.signals.facts import NO, TYPE_BY_LIST, UNKNOWN, Detector, Facts, Reading
from selector.signals.keyword_index import KeywordIndex
from selector.signals.keywords import Keyword
from selector.signals.metadata_index import MetadataIndex
from selector.signals.schema import Output, OutputMapping, Partition, Projections, Score, ScoreInput, Signals

COMPUTED = (
    "keyword",
    "context",
    "metadata",
    "structure",
    "conversation",
    "event",
    "authz",
    "input_modality",
)
# Those that read the prompt or the messages, which a recording usually lacks.
READ_CONTENT = ("keyword", "structure", "conversation", "event", "input_modality")
_TYPES = [*(TYPE_BY_LIST.get(name, name) for name in Signals.model_fields), "projection", "kb_metric"]
_MAX_CHAIN = 32


class Source(NamedTuple):
    read: Detector
    # The learned signals that it rests on.
    needs: frozenset[str] = frozenset()


_BROKEN = Source(lambda facts: UNKNOWN)


class SignalLibrary:
    """Owns one recipe's detectors. Each projection is built once, and none may depend on itself."""

    def __init__(
        self, signals: Signals, projections: Projections, path: KeyPath, diagnostics: Diagnostics
    ) -> None:
        self._diagnostics = diagnostics
        self._detectors: dict[str, list[Detector]] = {}
        self.thresholds: dict[str, float] = {}
        # By the name of a complexity rule, a test that must also pass for a computed result to match.
        self.composers: dict[str, Source] = {}
        self.keyword_index = KeywordIndex()
        self.metadata_index = MetadataIndex()
        self.content_signals: dict[str, str] = {}  # each one's definition, without its name
        # The signals that are sure to miss unless one of the two indexes finds them.
        self.indexed: dict[str, Detector] = {}
        for list_name, entries in signals:
            diagnostics.unique((*path, "signals", list_name), (entry.name for entry in entries))
            for position, entry in enumerate(entries):
                self._declare(
                    TYPE_BY_LIST.get(list_name, list_name), entry, (*path, "signals", list_name, position)
                )
        try:
            self.keyword_index.compile()
        except ValueError as problem:
            diagnostics.fault((*path, "signals", "keywords"), str(problem))
        self._path = (*path, "projections")
        self._partitions = {
            member: partition for partition in projections.partitions for member in partition.members
        }
        self._scores = {score.name: (n, score) for n, score in enumerate(projections.scores)}
        self._outputs = {
            o.name: (n, mapping, o) for n, mapping in enumerate(projections.mappings) for o in mapping.outputs
        }
        self._built: dict[str, Source] = {}
        self._building: list[str] = []
        for name in self._outputs:
            self.source("projection", name, self._path)
        for name in self._scores:
            self._score(name, self._path)

    def _declare(self, kind: str, entry: Signal, path: KeyPath) -> None:
        key = f"{kind}:{entry.role if isinstance(entry, RoleBinding) else entry.name}"
        detectors = self._detectors.setdefault(key, [])
        if kind in READ_CONTENT:
            self.content_signals[key] = kind + entry.model_dump_json(exclude={"name"})
        try:
            if isinstance(entry, Keyword):
                detectors.append(entry.indexed_detector(self.keyword_index))
                if entry.needs_literal:
                    self.indexed[key] = self._plain(key)
            else:
                detectors.append(entry.detector())
            if isinstance(entry, Metadata) and entry.listed_values:
                self.metadata_index.add(entry)
                self.indexed[key] = self._plain(key)
        except ValueError as problem:
            self._diagnostics.fault(path, str(problem))
        if isinstance(entry, Learned) and entry.threshold is not None:
            self.thresholds[key] = entry.threshold

    def source(self, kind: str, name: str, path: KeyPath) -> Source:
        """`path` is where the reference stands, for any fault in it."""
        if kind not in _TYPES:
            self._diagnostics.fault((*path, "type"), f"unknown signal type{suggest(kind, _TYPES)}")
            return _BROKEN
        if kind == "projection":
            return self._output(name, path)
        key = f"{kind}:{name}"
        # `complexity:task:hard` and `classifier:risk:high` are declared without their last part.
        if (
            kind != "kb_metric"
            and key not in self._detectors
            and key.rpartition(":")[0] not in self._detectors
        ):
            known = [each.partition(":")[2] for each in self._detectors if each.startswith(f"{kind}:")]
            report = self._diagnostics.fault if kind in COMPUTED else self._diagnostics.warn
            if not self._diagnostics.lost("signals"):
                report((*path, "name"), f"no {kind} signal is called {name!r}{suggest(name, known)}")
        if kind in ("domain", "embedding") and (partition := self._partitions.get(name)):
            members = frozenset(f"{kind}:{member}" for member in partition.members)
            return Source(self._exclusive(kind, name, partition), members)
        return Source(self._plain(key), frozenset(() if kind in COMPUTED else [key]))

    def _learned(self, key: str, detectors: Sequence[Detector]) -> Detector:
        """What the request supplies is not computed again."""
        kind, _, name = key.partition(":")

        def detect(facts: Facts) -> Reading:
            if (supplied := detectors[0](facts) if detectors else UNKNOWN).known or facts.given(key):
                return supplied
            reading = facts.computed(key)
            composer = self.composers.get(name.rpartition(":")[0]) if kind == "complexity" else None
            if not (reading.matched and composer):
                return reading
            if not (verdict := composer.read(facts)).known and facts.is_whole:
                return UNKNOWN
            return reading if verdict.matched else reading._replace(matched=False, confidence=0.0)

        return lambda facts: facts.read(key, detect)

    def _plain(self, key: str) -> Detector:
        detectors = self._detectors.get(key, [])
        if key.partition(":")[0] not in COMPUTED:
            return self._learned(key, detectors)
        if len(detectors) == 1:
            return lambda facts: facts.read(key, detectors[0])

        def detect(facts: Facts) -> Reading:
            # A role has one detector for each of its bindings.
            return max(
                (each(facts) for each in detectors), key=lambda reading: reading.matched, default=UNKNOWN
            )

        return lambda facts: facts.read(key, detect)

    def _exclusive(self, kind: str, name: str, partition: Partition) -> Detector:
        members = {member: self._plain(f"{kind}:{member}") for member in partition.members}

        def read(facts: Facts) -> Reading:
            readings = {member: each(facts) for member, each in members.items()}
            if facts.is_whole and (readings[name].matched or not readings[name].known):
                return readings[name]  # a rival may have matched another turn, which must not hide this one
            matched = {member: reading.confidence for member, reading in readings.items() if reading.matched}
            if not matched:
                is_default = name == partition.default and any(reading.known for reading in readings.values())
                return Reading(True, 0.0) if is_default else readings[name]
            if name != max(matched, key=matched.__getitem__):
                return NO
            if partition.semantics == "exclusive":
                return readings[name]
            total = sum(
                exp((each - matched[name]) / (partition.temperature or 1.0)) for each in matched.values()
            )
            return readings[name]._replace(confidence=1 / total)

        return read

    def _output(self, name: str, path: KeyPath) -> Source:
        if name not in self._outputs:
            if not self._diagnostics.lost("projections"):
                self._diagnostics.fault(
                    (*path, "name"), f"no projection has the output {name!r}{suggest(name, self._outputs)}"
                )
            return _BROKEN
        position, mapping, output = self._outputs[name]
        score = self._score(mapping.source, (*self._path, "mappings", position, "source"))
        return Source(
            lambda facts: facts.read(f"projection:{name}", lambda f: _band(score.read(f), mapping, output)),
            score.needs,
        )

    def _score(self, name: str, path: KeyPath) -> Source:
        if name in self._built:
            return self._built[name]
        if name not in self._scores:
            self._diagnostics.fault(
                path, f"no projection score is called {name!r}{suggest(name, self._scores)}"
            )
            return _BROKEN
        if name in self._building or len(self._building) > _MAX_CHAIN:
            self._diagnostics.fault(
                path, f"the score {name!r} depends on itself, or on a chain of over {_MAX_CHAIN}"
            )
            return _BROKEN
        position, score = self._scores[name]
        self._building.append(name)
        sources = [
            self._input(each, (*self._path, "scores", position, "inputs", n))
            for n, each in enumerate(score.inputs)
        ]
        self._building.pop()
        needs = frozenset[str]().union(*(source.needs for source in sources))
        self._built[name] = Source(
            lambda facts: facts.read(f"projection_score:{name}", lambda f: _total(score, sources, f)), needs
        )
        return self._built[name]

    def _input(self, entry: ScoreInput, path: KeyPath) -> Source:
        name = entry.name or f"{entry.kb}:{entry.metric}"
        is_score = (
            entry.type == "projection"
            and name in self._scores
            and (entry.value_source == "score" or name not in self._outputs)
        )
        return self._score(name, path) if is_score else self.source(entry.type, name, path)


def _total(score: Score, sources: Sequence[Source], facts: Facts) -> Reading:
    """An unknown input counts as a miss, and leaves the total marked as not known for sure."""
    total, known = 0.0, True
    for entry, source in zip(score.inputs, sources, strict=True):
        reading = source.read(facts)
        known = known and reading.known
        if entry.value_source == "binary":
            total += entry.weight * (entry.match if reading.matched else entry.miss)
        elif entry.value_source == "confidence":
            total += entry.weight * (reading.confidence if reading.matched else 0.0)
        else:
            total += entry.weight * (reading.confidence if reading.value is None else reading.value)
    return Reading(total > 0, min(1.0, max(0.0, total)), total, known)


def _band(score: Reading, mapping: OutputMapping, output: Output) -> Reading:
    value = score.value or 0.0
    holding = [each for each in mapping.outputs if each.hold(value)]
    if output not in (holding if mapping.method == "multi_emit" else holding[:1]):
        return Reading(False, 0.0, value, score.known)
    distance = min((abs(value - limit) for limit in output.limits()), default=1.0)
    return Reading(
        True, 0.5 + tanh((mapping.calibration.slope or 12.0) * distance / 2) / 2, value, score.known
    )
