"""Stage 2: hard constraints, which nothing later relaxes.

The result depends on the policy and a few request fields, never on telemetry, so it is cached.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from selector.content import KNOWN_CAPABILITIES, needed_capabilities
from selector.policy import Model, Policy, Route
from selector.query import Option, Query
from selector.stages import Refusal, Rejections
from selector.tables.state import Tables

MAX_CACHED_POOLS = 4096
_NOTHING: frozenset[str] = frozenset()


class Pool(NamedTuple):
    everyone: Sequence[Option]
    eligible: Sequence[Option]
    rejected: Rejections
    distinct: int  # efforts of one model do not count as different candidates


class Needs(NamedTuple):
    capabilities: frozenset[str]
    context_tokens: float


class Constraints:
    def __init__(self, policy: Policy, tables: Tables) -> None:
        self._tables = tables
        self._windows = _steps(model.context_tokens for model in policy.models.values())
        self._pool = lru_cache(MAX_CACHED_POOLS)(self._filter)

    def apply(self, route: Route, query: Query) -> Pool:
        request = query.request
        asks = request.capabilities or request.messages or request.tools or request.response_format
        # Sizes are rounded up to the next limit that any model has: the same models fit, and few keys remain.
        return self._pool(
            route,
            needed_capabilities(request) if asks else _NOTHING,
            self._windows[bisect_left(self._windows, query.input_tokens + (query.output_budget or 0))],
        )

    def _filter(self, route: Route, *fields: object) -> Pool:
        needs = Needs._make(fields)
        everyone = [Option.bind(candidate, self._tables) for candidate in route.candidates]
        eligible, rejected = [], {}
        for option in everyone:
            if reasons := _model_faults(option.candidate.model, needs):
                rejected[option.label] = reasons
            else:
                eligible.append(option)
        distinct = len({(option.candidate.model.name, option.candidate.lora) for option in eligible})
        return Pool(everyone, eligible, rejected, distinct)


def require_enough(route: Route, pool: Pool) -> None:
    if not pool.eligible:
        raise Refusal("unavailable", "no_eligible_candidates", "No candidate meets the hard constraints.")
    if pool.distinct < route.minimum_candidates:
        message = f"The route needs {route.minimum_candidates} eligible candidates and has {pool.distinct}."
        raise Refusal("unavailable", "minimum_candidates", message)


def _steps(limits: Iterable[int | None]) -> list[float]:
    return [*sorted({limit for limit in limits if limit is not None}), float("inf")]


def _model_faults(model: Model, needs: Needs) -> list[str]:
    reasons = []
    if model.capabilities is not None:
        lacking = needs.capabilities - model.capabilities - {"chat"}
        reasons += sorted({name if name in KNOWN_CAPABILITIES else "capability" for name in lacking})
    if model.context_tokens is not None and needs.context_tokens > model.context_tokens:
        reasons.append("context")
    return reasons
