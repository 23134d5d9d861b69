"""Stage 2: hard constraints, which nothing later relaxes.

The result depends on the policy and a few request fields, never on telemetry, so it is cached.
"""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from math import inf
from operator import attrgetter
from typing import NamedTuple

from selector.algorithms.context import LiveCandidate, RoutingContext
from selector.model.content import KNOWN_CAPABILITIES, MEDIA_CAPABILITIES, needed_capabilities
from selector.model.decision import Refusal, Rejections
from selector.model.specs import Candidate, Deployment, Model, admits_data_class, admits_tenant
from selector.model.tenants import Restrictions
from selector.pipeline.candidates import bind
from selector.policy import Policy, Route
from selector.tables.deployments import DeploymentState
from selector.tables.state import Tables

MAX_CACHED_POOLS = 4096
_MAX_REMAINING = 4  # of one pool
_NOTHING: frozenset[str] = frozenset()
_ALL_BUT_MODEL = attrgetter(*(name for name in Candidate.__slots__ if name != "model"))


@dataclass(slots=True)
class Pool:
    """A route's candidates after the hard constraints. It is cached, so nothing may change it."""

    everyone: Sequence[LiveCandidate]
    eligible: Sequence[LiveCandidate]
    deployments: Sequence[DeploymentState]
    rejected: Rejections
    rejected_deployments: Rejections  # of candidates that still have another
    distinct: int  # efforts of one model do not count as different candidates
    # Eligible candidates that are not known to read the request's images, audio or video.
    unproven: frozenset[str]
    has_doubts: bool  # whether any is unproven, or has a window that is not known exactly
    _remaining: dict[tuple[str, ...], Sequence[LiveCandidate]] = field(default_factory=dict)

    def only(self, candidate: LiveCandidate) -> "Pool":
        deployments = [each.state for each in candidate.endpoints]
        return replace(self, eligible=[candidate], deployments=deployments, _remaining={})

    def keeping(self, is_kept: Callable[[str], bool]) -> Sequence[LiveCandidate]:
        """The eligible candidates, each with only the deployments whose labels pass. One that has none is left out."""
        kept = ((c, [e for e in c.endpoints if is_kept(e.state.label)]) for c in self.eligible)
        return tuple(candidate.limited_to(endpoints) for candidate, endpoints in kept if endpoints)

    def without(self, deployments: Collection[str]) -> Sequence[LiveCandidate]:
        """The eligible candidates less these deployments. Rankers cache by candidate, so the same ones come again."""
        if (remaining := self._remaining.get(key := tuple(deployments))) is None:
            if len(self._remaining) >= _MAX_REMAINING:
                self._remaining.clear()
            remaining = self._remaining[key] = self.keeping(lambda label: label not in deployments)
        return remaining


class Needs(NamedTuple):
    """What the hard constraints read of a request. `Constraints.apply` gives the fields in this order."""

    capabilities: frozenset[str]
    context_tokens: float
    input_tokens: float
    output_tokens: float | None
    api_format: str | None
    provider: str | None
    region: str | None
    tenant: str | None
    data_class: str | None
    exclude: frozenset[str]
    restrictions: Restrictions | None


class Constraints:
    """Owns one policy's cache of pools. Every request field that a constraint reads must be part of `Needs`."""

    def __init__(self, policy: Policy, tables: Tables) -> None:
        self._windows = _steps(model.context_tokens for model in policy.models.values())
        self._inputs = _steps(model.input_tokens for model in policy.models.values())
        self._has_input_limits = len(self._inputs) > 1
        self._outputs = _steps([0, *(model.output_tokens for model in policy.models.values())])
        self._excludable = frozenset(
            name
            for model, state in tables.models.items()
            for backend, deployment in state.deployments.items()
            for name in (model, backend, deployment.label, *_backend_names(deployment.spec, deployment.label))
        )
        # To the constraints all other tenants are alike, so they share their pools.
        self._listed_tenants = frozenset(
            name
            for model in policy.models.values()
            for names in (model.tenants, *(spec.tenants for spec in model.deployments))
            for name in names or ()
        )
        self._candidates = cache(
            lambda route: [bind(candidate, route, tables) for candidate in route.candidates]
        )
        self._first_alike: dict[object, Route] = {}
        self._alike = cache(self._find_alike)
        self._pool = lru_cache(MAX_CACHED_POOLS)(self._filter)

    def apply(self, route: Route, context: RoutingContext) -> Pool:
        request, budget = context.request, context.output_budget
        asks = request.capabilities or request.messages or request.tools or request.response_format
        tokens = context.size.least if context.size else context.input_tokens
        # Sizes are rounded up to the next limit that any model has: the same models fit, and few keys remain.
        return self._pool(
            self._alike(route),
            needed_capabilities(request) if asks else _NOTHING,
            self._windows[bisect_left(self._windows, tokens + (budget or 0))],
            self._inputs[bisect_left(self._inputs, tokens)] if self._has_input_limits else 0,
            None if budget is None else self._outputs[bisect_left(self._outputs, budget)],
            request.api_format,
            request.provider,
            request.region,
            request.tenant if request.tenant in self._listed_tenants else None,
            request.data_class,
            self._excludable.intersection(request.exclude) if request.exclude else _NOTHING,
            context.restrictions,
        )

    def _find_alike(self, route: Route) -> Route:
        """Routes that differ in nothing that `_filter` reads share their pools, and so what rankers cache for them."""
        candidates = tuple((each.model.name, *_ALL_BUT_MODEL(each)) for each in route.candidates)
        index = route.ranker.quality.index if route.ranker.quality else None
        return self._first_alike.setdefault((candidates, route.requirements, index), route)

    def _filter(self, route: Route, *fields: object) -> Pool:
        needs = Needs._make(fields)
        everyone: list[LiveCandidate] = self._candidates(route)
        eligible, rejected = [], {}
        rejected_deployments: Rejections = {}
        for candidate in everyone:
            reasons = [
                *_capability_faults(candidate.spec, route, needs),
                *_model_faults(candidate.spec, route, needs),
            ]
            by_endpoint = [
                list(_deployment_faults(endpoint.state.spec, endpoint.state.label, needs))
                for endpoint in candidate.endpoints
            ]
            if all(by_endpoint):
                reasons += (reason for faults in by_endpoint for reason in faults)
            if reasons:
                rejected[candidate.label] = list(dict.fromkeys(reasons))
                continue
            pairs = list(zip(candidate.endpoints, by_endpoint, strict=True))
            eligible.append(candidate.limited_to([endpoint for endpoint, faults in pairs if not faults]))
            rejected_deployments |= {endpoint.state.label: faults for endpoint, faults in pairs if faults}
        deployments = [endpoint.state for candidate in eligible for endpoint in candidate.endpoints]
        distinct = len({(candidate.spec.model.name, candidate.spec.lora) for candidate in eligible})
        media = needs.capabilities & MEDIA_CAPABILITIES
        unproven = frozenset(c.label for c in eligible if media & c.spec.model.unknown_capabilities)
        has_doubts = bool(unproven) or any(c.spec.model.min_context_tokens for c in eligible)
        return Pool(
            everyone,
            tuple(eligible),
            deployments,
            rejected,
            rejected_deployments,
            distinct,
            unproven,
            has_doubts,
        )


def too_few(route: Route, pool: Pool) -> Refusal:
    if not pool.eligible:
        return Refusal("unavailable", "no_eligible_candidates", "No candidate meets the hard constraints.")
    message = f"The route needs {route.minimum_candidates} eligible candidates and has {pool.distinct}."
    return Refusal("unavailable", "minimum_candidates", message)


def _steps(limits: Iterable[int | None]) -> list[float]:
    return [*sorted({limit for limit in limits if limit is not None}), inf]


def _capability_faults(candidate: Candidate, route: Route, needs: Needs) -> list[str]:
    declared, needed = candidate.model.capabilities, needs.capabilities - {"chat"}
    if route.requirements.declared_capabilities:
        if declared is None:
            return ["capabilities_unknown"]
        needed |= {"reasoning"} if candidate.use_reasoning else set()
    else:
        needed -= candidate.model.unknown_capabilities
    lacking = () if declared is None else needed - declared
    return sorted({name if name in KNOWN_CAPABILITIES else "capability" for name in lacking})


def _model_faults(candidate: Candidate, route: Route, needs: Needs) -> Iterator[str]:
    model = candidate.model
    if route.requirements.known_limits and not (
        (model.context_tokens or model.input_tokens) and model.output_tokens
    ):
        yield "limits_unknown"
    if route.requirements.known_limits and not needs.output_tokens:
        yield "output_budget_unknown"
    if needs.context_tokens > (model.context_tokens or inf) or needs.input_tokens > (
        model.input_tokens or inf
    ):
        yield "context"
    if model.output_tokens and (needs.output_tokens or 0) > model.output_tokens:
        yield "output_limit"
    if needs.api_format and all(
        _differs(each, model.api_format) for each in (needs.api_format, *needs.api_format.split(","))
    ):
        yield "api_format"
    yield from _admission_faults(model, needs)
    if needs.restrictions and needs.restrictions.needs_price and not model.price.is_known:
        yield "unpriced"
    if model.name in needs.exclude:
        yield "excluded"


def _deployment_faults(spec: Deployment, label: str, needs: Needs) -> Iterator[str]:
    providers = needs.restrictions.providers if needs.restrictions else None
    if _differs(needs.provider, spec.provider) or (
        providers is not None and (spec.provider or "").lower() not in providers
    ):
        yield "provider"
    if _differs(needs.region, spec.region) or (
        needs.restrictions and not needs.restrictions.allows(spec.region)
    ):
        yield "region"
    yield from _admission_faults(spec, needs)
    if not spec.enabled:
        yield "disabled"
    if spec.is_draining:
        yield "draining"
    if not needs.exclude.isdisjoint((spec.name, label, *_backend_names(spec, label))):
        yield "excluded"


def _backend_names(spec: Deployment, label: str) -> tuple[str, ...]:
    """For a replica, the name and the label of its backend, which stand for all the replicas."""
    return (spec.replica_of, label.removesuffix(spec.name) + spec.replica_of) if spec.replica_of else ()


def _admission_faults(spec: Model | Deployment, needs: Needs) -> Iterator[str]:
    if not admits_tenant(spec.tenants, needs.tenant):
        yield "tenant"
    classes = needs.restrictions.data_classes if needs.restrictions else ()
    if not all(admits_data_class(spec.data_classes, each) for each in (needs.data_class, *classes)):
        yield "data_class"


def _differs(wanted: str | None, declared: str | None) -> bool:
    return wanted is not None and wanted.lower() != (declared or "").lower()
