"""Builds a route's ranker or looper from its `algorithm` block."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from selector.algorithms import ALGORITHMS, RETIRED
from selector.algorithms.base import BaseRanker, Ranker
from selector.algorithms.binding import BindContext
from selector.algorithms.static import Static
from selector.config.dialect import block_of, blocks_of
from selector.config.schema import Algorithm
from selector.config.shared import SharedBlocks
from selector.loopers import LOOPERS
from selector.loopers.base import Looper
from selector.model.resources import Resources
from selector.model.specs import Candidate, Model
from selector.schema.diagnostics import Diagnostics, suggest
from selector.schema.section import KeyPath, Section

STATIC = Static(Section())
# A block of one of these under another type is a fault. Any other is only passed over.
_STRICT = ("static", "latency_aware", "multi_factor", "adaptive")


def drop_stray_blocks(data: Any, diagnostics: Diagnostics) -> None:
    for path, block in _algorithm_blocks(data if isinstance(data, dict) else {}):
        kind = str(block.get("type", "static")).strip().lower()
        for name in (block.keys() & {*ALGORITHMS, *LOOPERS}) - {kind, *_STRICT}:
            del block[name]
            diagnostics.ignored.add((*path, name))
            diagnostics.warn((*path, name), f"has no effect with type: {kind}")


def _algorithm_blocks(data: dict[str, Any]) -> Iterator[tuple[KeyPath, dict[str, Any]]]:
    holders: list[tuple[KeyPath, dict[str, Any]]] = [((), data)]
    holders += [(("recipes", n), recipe) for n, recipe in blocks_of(data, "recipes")]
    for path, holder in holders:
        for n, decision in blocks_of(block_of(holder, "routing"), "decisions"):
            yield (*path, "routing", "decisions", n, "algorithm"), block_of(decision, "algorithm")


@dataclass(frozen=True)
class AlgorithmBuilder:
    """Each `path` is that of the `algorithm` block."""

    models: Mapping[str, Model]
    shared: SharedBlocks
    resources: Resources
    diagnostics: Diagnostics
    _rankers: dict[tuple[type, str], Ranker] = field(default_factory=dict)

    def shared_ranker(self, ranker: Ranker) -> Ranker:
        """The first ranker with the same settings, so that routes share its caches. One that binds is its route's alone."""
        if type(ranker).bind is not BaseRanker.bind:
            return ranker
        return self._rankers.setdefault(
            (type(ranker), repr((ranker.settings, ranker.follows_prefixes))), ranker
        )

    def ranker(self, algorithm: Algorithm, path: KeyPath) -> Ranker:
        name = algorithm.type
        if name not in (*ALGORITHMS, *LOOPERS, *RETIRED.split()):
            known = [*ALGORITHMS, *LOOPERS]
            hint = suggest(name, known) or f"; use one of {', '.join(known)}"
            self.diagnostics.fault((*path, "type"), f"unknown algorithm{hint}")
        if name not in ALGORITHMS:
            return STATIC
        if (*path, "type") not in self.diagnostics.removed:
            for other in algorithm.model_fields_set.intersection(_STRICT) - {name}:
                report = self.diagnostics.fault if name in _STRICT else self.diagnostics.warn
                report((*path, other), f"does not belong with type: {name}")
        settings = _own(algorithm)
        if (defaults := self.shared.defaults_of(name)) is not None:
            settings = defaults.model_copy(
                update={key: getattr(settings, key) for key in settings.model_fields_set}
            )
        ranker = ALGORITHMS[name](settings)
        for inner, problem in ranker.faults():
            self.diagnostics.fault((*path, name, *inner), problem)
        return ranker

    def bind(
        self, ranker: Ranker, algorithm: Algorithm, candidates: Sequence[Candidate], path: KeyPath
    ) -> None:
        at = (*path, algorithm.type)
        binding = BindContext(
            candidates,
            self.models,
            _own(algorithm) if algorithm.type in ALGORITHMS else Section(),
            lambda: self.shared.selection,
            self.resources,
            lambda inner, problem: self.diagnostics.fault((*at, *inner), problem),
            lambda inner, problem: self.diagnostics.warn((*at, *inner), problem),
        )
        ranker.bind(binding)

    def looper(self, algorithm: Algorithm, refs: Sequence[str], path: KeyPath) -> Looper | None:
        if (kind := LOOPERS.get(name := algorithm.type)) is None:
            return None
        try:
            looper = kind(getattr(algorithm, name) or kind.settings_model())
        except ValueError:
            self.diagnostics.fault((*path, name), "is required")
            return None
        for inner, problem in looper.faults(refs, self.models):
            self.diagnostics.fault((*path, name, *inner), problem)
        for inner, problem in looper.warnings():
            self.diagnostics.warn((*path, name, *inner), problem)
        return looper


def _own(algorithm: Algorithm) -> Section:
    return getattr(algorithm, algorithm.type) or ALGORITHMS[algorithm.type].settings_model()
