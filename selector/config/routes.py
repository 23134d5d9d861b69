"""Compiles each decision of the file into a route: its ranker, its candidates and their quality."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from selector.algorithms import ALGORITHMS, RETIRED
from selector.algorithms.adaptive import Adaptive, AdaptiveSettings
from selector.algorithms.base import QualitySource, Ranker
from selector.config.algorithms import STATIC, AlgorithmBuilder
from selector.config.learning import Learning, compile_adaptation, compile_protection
from selector.config.models import Declared
from selector.config.plugins import compile_plugins
from selector.config.schema import Algorithm, Defaults, ModelRef, RouteEntry
from selector.loopers import LOOPERS
from selector.model.specs import Candidate, Edits, Evidence, Requirements
from selector.model.wildcards import by_specificity
from selector.policy import Origin, Route
from selector.quality.book import QualityBook
from selector.quality.builtin import DEFAULT_INDEX
from selector.schema.diagnostics import Diagnostics, suggest
from selector.schema.section import KeyPath
from selector.signals.library import SignalLibrary
from selector.signals.rules import compile_rules
from selector.signals.schema import Rule


@dataclass
class RouteCompiler:
    models: Mapping[str, Declared]
    defaults: Defaults
    book: QualityBook
    diagnostics: Diagnostics
    learning: Learning
    builder: AlgorithmBuilder
    recipe: str = "default"
    requirements: Requirements = field(default_factory=Requirements)

    def route(
        self, entry: RouteEntry, library: SignalLibrary, domain_scores: Mapping[str, float], path: KeyPath
    ) -> Route:
        algorithm, at = entry.algorithm, (*path, "algorithm")
        ranker = self.builder.shared_ranker(self._ranker(algorithm, at))
        if ranker.quality and (index := ranker.quality.index) not in self.book.indices:
            problem = f"unknown index{suggest(index, self.book.indices)}"
            self.diagnostics.fault((*at, algorithm.type, "quality", "index"), problem)
        self._check_references(entry, path)
        has_looper = algorithm.type in LOOPERS and bool(entry.model_refs) and not entry.action
        edits, call_rules, fixed_response = compile_plugins(
            entry.plugins, (*path, "plugins"), self.diagnostics, has_looper
        )
        candidates = self._candidates(entry.model_refs, ranker.quality)
        condition = compile_rules(entry.rules, library, (*path, "rules"), self.diagnostics)
        route = Route(
            name=entry.name,
            algorithm=algorithm.type,
            ranker=ranker,
            candidates=tuple(replace(c, domain_score=domain_scores.get(c.model.name)) for c in candidates),
            minimum_candidates=algorithm.minimum_candidates,
            probe_rate=ranker.default_probe_rate if algorithm.probe_rate is None else algorithm.probe_rate,
            on_unavailable=algorithm.on_unavailable,
            requirements=self.requirements,
            protection=compile_protection(
                self.learning, entry.adaptations, (*path, "adaptations"), self.diagnostics
            ),
            recipe=self.recipe,
            priority=entry.priority,
            tier=entry.tier,
            condition=condition,
            edits=edits,
            call_rules=call_rules,
            fixed_response=fixed_response,
            first_order=_first_order(candidates),
            is_only_named=bool(entry.model_names) and condition is None,
            patterns=by_specificity(entry.model_names),
        )
        if fixed_response is not None:
            return route
        if entry.action:
            return self._redirected(route, entry.action.destination, "route_action")
        if not entry.model_refs and self.defaults.model and algorithm.minimum_candidates == 1:
            return self._redirected(route, self.defaults.model, "default_model")
        self.builder.bind(ranker, algorithm, route.candidates, at)
        route = self._with_calls(route, entry, at)
        if not entry.model_refs:
            self.diagnostics.warn(
                (*path, "modelRefs"),
                "no model is bound (see `config bind`), so this route answers unavailable",
            )
            route = replace(route, cannot_run=("no_models_bound", "No model is bound to this route."))
        if algorithm.type in RETIRED.split():
            problem = f"the algorithm {algorithm.type} is retired (hybrid learns from feedback)"
            self.diagnostics.warn((*at, "type"), f"{problem}, so this route answers unavailable")
            route = replace(route, cannot_run=("algorithm_unavailable", f"This route cannot run: {problem}."))
        if entry.context_fallbacks:
            route = self._with_context_fallbacks(route, entry, path)
        return route if route.looper else self._with_adaptation(route, entry, (*path, "adaptations"))

    def _with_adaptation(self, route: Route, entry: RouteEntry, path: KeyPath) -> Route:
        names = (candidate.model.name for candidate in route.candidates)
        priors = {name: score for name in names if (score := self.models[name].card.quality_score)}
        adaptation = compile_adaptation(self.learning, entry.adaptations, priors, path, self.diagnostics)
        return replace(route, adaptation=adaptation) if adaptation else route

    def _ranker(self, algorithm: Algorithm, path: KeyPath) -> Ranker:
        ranker = self.builder.ranker(algorithm, path)
        if algorithm.prefix_cache in (None, ranker.follows_prefixes):
            return ranker
        if algorithm.type not in ALGORITHMS:
            self.diagnostics.warn((*path, "prefix_cache"), f"has no effect with type: {algorithm.type}")
            return ranker
        ranker.follows_prefixes = not ranker.follows_prefixes
        if ranker.follows_prefixes:
            ranker.placer = Adaptive(AdaptiveSettings())
            ranker.estimator_kind = ranker.placer.estimator_kind
        return ranker

    def _with_context_fallbacks(self, route: Route, entry: RouteEntry, path: KeyPath) -> Route:
        if route.looper or route.ranker.encoder or route.ranker.helper:
            self.diagnostics.fault((*path, "context_fallbacks"), f"cannot be combined with {route.algorithm}")
            return route
        at = (*path, "algorithm")
        ranker = self._ranker(entry.algorithm, at)
        candidates = self._candidates(entry.context_fallbacks, ranker.quality)
        self.builder.bind(ranker, entry.algorithm, candidates, at)
        longer = replace(
            route,
            ranker=ranker,
            candidates=candidates,
            first_order=_first_order(candidates),
            minimum_candidates=1,
            probe_rate=0.0,
            origin="context_fallback",
        )
        return replace(route, when_too_long=longer)

    def reference_to(self, name: str) -> ModelRef | None:
        """To the model of that name, or else to the first that has such a LoRA."""
        if name in self.models:
            return ModelRef(model=name)
        owners = (
            model for model, each in self.models.items() if any(lora.name == name for lora in each.card.loras)
        )
        return next((ModelRef(model=owner, lora_name=name) for owner in owners), None)

    def single(self, model: str, origin: Origin) -> Route:
        candidates = self._candidates([self.reference_to(model) or ModelRef(model=model)], None)
        return Route(
            None,
            "static",
            STATIC,
            candidates,
            requirements=self.requirements,
            recipe=self.recipe,
            origin=origin,
        )

    def _redirected(self, route: Route, model: str, origin: Origin) -> Route:
        """The route with its ranking skipped, and the controls of its own reference to the model if it has one."""
        alone = self.single(model, origin)
        candidates = tuple(each for each in route.candidates if each.model.name == model) or alone.candidates
        return replace(
            route,
            algorithm="static",
            ranker=alone.ranker,
            candidates=candidates,
            minimum_candidates=1,
            probe_rate=0.0,
            protection=None,
            origin=origin,
        )

    def _check_references(self, entry: RouteEntry, path: KeyPath) -> None:
        for name, refs in (("modelRefs", entry.model_refs), ("context_fallbacks", entry.context_fallbacks)):
            for position, ref in enumerate(refs):
                for key, problem in self._reference_faults(ref):
                    self.diagnostics.fault((*path, name, position, key), problem)
        distinct, needed = (
            len({(ref.model, ref.lora_name) for ref in entry.model_refs}),
            entry.algorithm.minimum_candidates,
        )
        if 0 < distinct < needed:
            problem = f"is {needed}, but modelRefs has {distinct} (efforts do not count)"
            self.diagnostics.fault((*path, "algorithm", "minimum_candidates"), problem)
        if entry.action:
            for _, problem in self._reference_faults(ModelRef(model=entry.action.destination)):
                self.diagnostics.fault((*path, "action", "destination"), problem)
            if not _mentions(entry.rules, "jailbreak"):
                self.diagnostics.warn(
                    (*path, "action"), "vLLM Semantic Router allows this only with a jailbreak condition"
                )

    def _with_calls(self, route: Route, entry: RouteEntry, path: KeyPath) -> Route:
        """Adds what a route needs in order to call models itself: a looper's, or one with a helper."""
        refs = [candidate.model.name for candidate in route.candidates]
        looper, helper = self.builder.looper(entry.algorithm, refs, path), route.ranker.helper
        if looper is None and helper is None:
            return route
        names = []
        for inner, name in looper.named_models() if looper else [(("model",), helper or "")]:
            if name in self.models:
                names.append(name)
            elif refs:  # a recipe without models is checked once they are bound
                problem = f"{name!r} is not in providers.models{suggest(name, self.models)}"
                self.diagnostics.fault((*path, route.algorithm, *inner), problem)
        if names:
            members = self._candidates([ModelRef(model=name) for name in names], None)
            named = Route(None, "static", STATIC, members, on_unavailable=route.on_unavailable)
            # A helper does not serve the request, so it need not prove that it could.
            route = replace(route, named=replace(named, requirements=route.requirements) if looper else named)
        called = [*names, *(refs if looper else ())]
        if self.builder.shared.looper.endpoint is None and not (
            called and all(map(self._is_callable, called))
        ):
            result = "answers unavailable" if looper else "falls back to declared order"
            self.diagnostics.warn(
                (*path, "type"),
                f"needs global.integrations.looper.endpoint, and {result} without it or the backends' own addresses",
            )
            route.ranker.helper = None
            problem = "This route calls models, and the policy names no endpoint for that."
            route = replace(route, cannot_run=("no_endpoint", problem) if looper else None)
        if looper is None:
            return route
        edits = route.edits
        if looper.drops_tools:
            edits = replace(
                edits or Edits(), dropped=tuple(sorted({*(edits.dropped if edits else ()), "tools"}))
            )
        return replace(
            route, looper=looper, edits=edits, protection=None, output_contract=entry.output_contract or None
        )

    def _is_callable(self, name: str) -> bool:
        """A provider's default address does not count, or a key in the environment would change a policy's decisions."""
        model = self.models[name].model
        return model.api_format == "openai" and all(
            spec.address and spec.address.is_declared for spec in model.deployments if spec.enabled
        )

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
        refs = [self._with_default_effort(ref) for ref in unique.values() if ref.model in self.models]
        return tuple(
            Candidate(
                label,
                self.models[ref.model].model,
                ref.reasoning_effort,
                ref.lora_name,
                ref.use_reasoning,
                evidence,
                weight=ref.weight,
                order=ref.order,
            )
            for ref, label, evidence in zip(refs, _labels(refs), self._evidence(refs, source), strict=True)
        )

    def _with_default_effort(self, ref: ModelRef) -> ModelRef:
        """The effort that the call will really have, so that its quality is that effort's."""
        family, effort = self.models[ref.model].entry.reasoning, self.defaults.reasoning_effort
        if ref.use_reasoning and ref.reasoning_effort is None and family and effort in family.levels:
            return ref.model_copy(update={"reasoning_effort": effort})
        return ref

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


def _first_order(candidates: Sequence[Candidate]) -> int | None:
    orders = {candidate.order for candidate in candidates}
    return min(orders) if len(orders) > 1 else None


def _mentions(rule: Rule, kind: str) -> bool:
    return rule.type == kind or any(_mentions(child, kind) for child in rule.conditions)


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
