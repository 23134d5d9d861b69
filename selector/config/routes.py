"""Compiles each decision of the file into a route: its ranker, its candidates and their quality."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from selector.algorithms import ALGORITHMS
from selector.algorithms.base import QualitySource, Ranker
from selector.config.faults import Findings, suggest
from selector.config.learning import Learning, compile_protection
from selector.config.models import Declared
from selector.config.schema import Algorithm, Defaults, ModelRef, RouteEntry
from selector.config.section import KeyPath
from selector.policy import Candidate, Evidence, Requirements, Route
from selector.quality.book import QualityBook
from selector.quality.builtin import DEFAULT_INDEX


@dataclass
class RouteCompiler:
    models: Mapping[str, Declared]
    defaults: Defaults
    book: QualityBook
    findings: Findings
    learning: Learning
    requirements: Requirements

    def route(self, entry: RouteEntry, path: KeyPath) -> Route:
        algorithm = entry.algorithm
        ranker = self._ranker(algorithm, (*path, "algorithm"))
        for position, ref in enumerate(entry.model_refs):
            for key, problem in self._reference_faults(ref):
                self.findings.fault((*path, "modelRefs", position, key), problem)
        distinct = len({(ref.model, ref.lora_name) for ref in entry.model_refs})
        if 0 < distinct < algorithm.minimum_candidates:
            problem = (
                f"is {algorithm.minimum_candidates}, but modelRefs has {distinct} (efforts do not count)"
            )
            self.findings.fault((*path, "algorithm", "minimum_candidates"), problem)
        refs = entry.model_refs
        if not refs and self.defaults.model:
            refs = [ModelRef(model=self.defaults.model)]
        elif not refs:
            self.findings.warn((*path, "modelRefs"), "names no model, so this route answers unavailable")
        return Route(
            name=entry.name,
            algorithm=algorithm.type,
            ranker=ranker,
            candidates=self._candidates(refs, ranker.quality),
            minimum_candidates=algorithm.minimum_candidates,
            probe_rate=ranker.default_probe_rate if algorithm.probe_rate is None else algorithm.probe_rate,
            on_unavailable=algorithm.on_unavailable,
            requirements=self.requirements,
            protection=compile_protection(
                self.learning, entry.adaptations, (*path, "adaptations"), self.findings
            ),
            priority=entry.priority,
            unconditional=not entry.rules.get("conditions") and "type" not in entry.rules,
            origin=None if entry.model_refs else "default_model",
        )

    def single(self, model: str, origin: Literal["pinned", "default_model"]) -> Route:
        candidates = self._candidates([ModelRef(model=model)], None)
        return Route(
            None,
            "static",
            self._ranker(Algorithm(), ()),
            candidates,
            requirements=self.requirements,
            origin=origin,
        )

    def _ranker(self, algorithm: Algorithm, path: KeyPath) -> Ranker:
        name = algorithm.type
        if name not in ALGORITHMS:
            hint = suggest(name, ALGORITHMS) or f"; use one of {', '.join(ALGORITHMS)}"
            self.findings.fault((*path, "type"), f"unknown algorithm{hint}")
            return self._ranker(Algorithm(), path)
        if not any(gone == (*path, "type") for gone in self.findings.removed):
            for other in algorithm.model_fields_set & ALGORITHMS.keys() - {name}:
                self.findings.fault((*path, other), f"does not belong with type: {name}")
        kind = ALGORITHMS[name]
        ranker = kind(getattr(algorithm, name) or kind.settings_model())
        for inner, problem in ranker.faults():
            self.findings.fault((*path, name, *inner), problem)
        if ranker.quality and (index := ranker.quality.index) not in self.book.indices:
            self.findings.fault(
                (*path, name, "quality", "index"), f"unknown index{suggest(index, self.book.indices)}"
            )
        return ranker

    def _reference_faults(self, ref: ModelRef) -> Iterator[tuple[str, str]]:
        if (declared := self.models.get(ref.model)) is None:
            yield "model", f"{ref.model!r} is not in providers.models{suggest(ref.model, self.models)}"
            return
        loras = [lora.name for lora in declared.card.loras]
        if ref.lora_name and ref.lora_name not in loras:
            yield "lora_name", f"is not among the loras of {ref.model}'s card{suggest(ref.lora_name, loras)}"
        family = declared.entry.reasoning
        if family and family.levels and ref.reasoning_effort:
            if not ref.use_reasoning:
                yield "reasoning_effort", "needs use_reasoning: true"
            elif ref.reasoning_effort not in family.levels:
                yield "reasoning_effort", f"should be one of {', '.join(family.levels)}"
        if ref.reasoning_mode and (ref.reasoning_mode == "disabled") == ref.use_reasoning:
            yield "reasoning_mode", "disagrees with use_reasoning"

    def _candidates(self, refs: Sequence[ModelRef], source: QualitySource | None) -> tuple[Candidate, ...]:
        unique = {(r.model, r.lora_name, r.reasoning_effort, r.use_reasoning): r for r in refs}
        refs = [ref for ref in unique.values() if ref.model in self.models]
        return tuple(
            Candidate(
                label,
                self.models[ref.model].model,
                ref.reasoning_effort,
                ref.lora_name,
                ref.use_reasoning,
                evidence,
            )
            for ref, label, evidence in zip(refs, _labels(refs), self._evidence(refs, source), strict=True)
        )

    def _evidence(self, refs: Sequence[ModelRef], source: QualitySource | None) -> list[Evidence | None]:
        if source is not None:
            found = [self._indexed(ref, source.index) for ref in refs]
            return [each if each and each.coverage >= source.min_coverage else None for each in found]
        # Ratings and index scores have different scales, so one route never mixes them.
        rated = [self._rated(ref) for ref in refs]
        indexed = [self._indexed(ref, DEFAULT_INDEX) for ref in refs]
        return min(rated, indexed, key=lambda column: column.count(None))

    def _indexed(self, ref: ModelRef, index: str) -> Evidence | None:
        entry = self.models[ref.model].entry
        preferred = entry.reasoning.default if entry.reasoning else None
        return self.book.evidence(index, entry.catalog or entry.name, ref.reasoning_effort, preferred)

    def _rated(self, ref: ModelRef) -> Evidence | None:
        declared = self.models[ref.model]
        score = declared.card.quality_score
        if score is None:
            score = self.book.operator_rating(declared.entry.catalog or ref.model, ref.reasoning_effort)
        return None if score is None else Evidence("quality_score", score, 1.0, (0.0, 1.0))


def _labels(refs: Sequence[ModelRef]) -> Iterator[str]:
    """The model's name, and where that is not enough, what sets the reference apart."""
    models = Counter(ref.model for ref in refs)
    variants = Counter((ref.model, ref.lora_name, ref.reasoning_effort) for ref in refs)
    for ref in refs:
        twin = variants[ref.model, ref.lora_name, ref.reasoning_effort] > 1
        marks = {
            "lora": ref.lora_name,
            "effort": ref.reasoning_effort,
            "reasoning": twin and ref.use_reasoning and "on",
        }
        text = ",".join(f"{name}={value}" for name, value in marks.items() if value)
        yield f"{ref.model}[{text}]" if text and models[ref.model] > 1 else ref.model
