"""The compiled, frozen policy. The engine sees this, never the file's keys or dialect."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from selector.algorithms.base import Ranker
from selector.loopers.base import Looper
from selector.loopers.settings import LooperIntegration
from selector.model.addresses import Address
from selector.model.decision import Choice
from selector.model.specs import (
    NO_RULES,
    Adaptation,
    CallRules,
    Candidate,
    Edits,
    Model,
    Protection,
    Requirements,
    TelemetrySettings,
)
from selector.model.tenants import Tenant
from selector.signals.facts import Detector
from selector.signals.guards import Guard
from selector.signals.keyword_index import KeywordIndex
from selector.signals.learned import LearnedSignals
from selector.signals.metadata_index import MetadataIndex
from selector.signals.rules import Condition
from selector.tables.state import TableLayout

Origin = Literal["pinned", "default_model", "route_action", "context_fallback"]


@dataclass(frozen=True, slots=True, eq=False)
class Route:
    name: str | None
    algorithm: str
    ranker: Ranker
    candidates: tuple[Candidate, ...]
    minimum_candidates: int = 1
    probe_rate: float = 0.0
    on_unavailable: Literal["degrade", "fail"] = "degrade"
    requirements: Requirements = field(default_factory=Requirements)
    protection: Protection | None = None
    adaptation: Adaptation | None = None
    recipe: str = "default"
    priority: int = 0
    tier: int = 0
    condition: Condition | None = None  # None matches every request
    edits: Edits | None = None
    fixed_response: str | None = None
    cannot_run: tuple[str, str] | None = None  # reason and message
    # Set on routes that were not chosen on merit, so that the decision says how it came about.
    origin: Origin | None = None
    looper: Looper | None = None
    output_contract: str | None = None
    call_rules: CallRules = NO_RULES
    # A route over the judges, planners and helpers that the algorithm names, so that they pass the same stages.
    named: "Route | None" = None
    # The lowest `order` of its candidates, or None if they all have the same.
    first_order: int | None = None
    # The same route over its `context_fallbacks`.
    when_too_long: "Route | None" = None
    # A route with `model_names` and no rules matches no request. Its patterns are the names with `*`.
    is_only_named: bool = False
    patterns: tuple[str, ...] = ()

    @property
    def needs_jobs(self) -> bool:
        return not self.cannot_run and bool(self.looper or self.ranker.encoder or self.ranker.helper)


@dataclass(frozen=True, slots=True, eq=False)
class Recipe:
    name: str
    routes: Mapping[str, Route]  # by falling priority, and then by name
    default_route: Route | None
    thresholds: Mapping[str, float]
    keyword_index: KeywordIndex
    metadata_index: MetadataIndex
    indexed_signals: Mapping[str, Detector]  # those that are sure to miss unless one of the two finds them
    content_signals: Mapping[str, str]
    by_confidence: bool
    has_tiers: bool
    # Once a route matches, those of lower priority need not be tested.
    priority_decides: bool
    learned: LearnedSignals | None = None  # set if a rule or a guard reads a learned signal
    # The types of the learned signals that the composers of complexity rules read.
    composer_kinds: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True, eq=False)
class Policy:
    """A validated configuration. Get one from `load_policy`; only `version` and `warnings` are public."""

    version: str
    models: Mapping[str, Model]
    recipes: Mapping[str, Recipe]
    entry_names: Mapping[str, str]  # a model name to the recipe that it reaches
    pinned: Mapping[str, Route]
    telemetry: TelemetrySettings
    # What other systems call a model, or one of its deployments.
    foreign_names: Mapping[str, tuple[str, str | None]]
    warnings: tuple[str, ...] = ()
    unused: tuple[str, ...] = ()
    looper_integration: LooperIntegration | None = field(default=None, repr=False)
    # Model names that reach only the default recipe's routes of one looper.
    aliases: Mapping[str, Recipe] = field(default_factory=dict)
    # Each of the routes' `model_names` to its recipe and route, and those with `*`, the most specific first.
    route_names: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    patterns: tuple[str, ...] = ()

    needs_jobs: bool = False
    guards: tuple[Guard, ...] = ()
    computes_signals: bool = False  # whether a job could compute some signal that a rule or a guard reads
    tenants: Mapping[str, Tenant] = field(default_factory=dict, repr=False)
    # Whose counts the deployments' limits are held against. None if no deployment has a limit.
    limits_scope: Literal["worker", "cluster"] | None = None
    has_tenant_limits: bool = False
    # For a gateway: each key's SHA-256 to its tenant, and what is wrong with the file's addresses and keys.
    tenant_by_key: Mapping[bytes, str] = field(default_factory=dict, repr=False)
    access_faults: tuple[str, ...] = ()
    # The file's keys that differ from their defaults. Only for telling people what a reload changed.
    settings: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @property
    def shares_limits(self) -> bool:
        """Whether workers need to tell each other what they use."""
        return self.has_tenant_limits or self.limits_scope == "cluster"

    def address_of(self, choice: Choice) -> Address | None:
        model = self.models.get(choice["model"])
        return spec.address if model and (spec := model.deployment(choice["deployment"])) else None

    def all_routes(self) -> Iterable[Route]:
        return (route for recipe in self.recipes.values() for route in recipe.routes.values())

    def table_layout(self) -> TableLayout:
        routes = list(self.all_routes())
        routes += [route.when_too_long for route in routes if route.when_too_long]
        return TableLayout(
            self.models,
            self.telemetry,
            [candidate for route in routes for candidate in route.candidates],
            [kind for route in routes if (kind := route.ranker.estimator_kind)],
            any(route.ranker.uses_feedback for route in routes),
            self.tenants,
            self.limits_scope == "cluster",
            {
                (route.recipe, route.name or ""): frozenset(each.model.name for each in route.candidates)
                for route in routes
                if route.adaptation
            },
        )

    def with_routes(self, change: Callable[[Route], Route]) -> "Policy":
        def changed(recipe: Recipe) -> Recipe:
            return replace(recipe, routes={name: change(route) for name, route in recipe.routes.items()})

        return replace(self, recipes={name: changed(recipe) for name, recipe in self.recipes.items()})
