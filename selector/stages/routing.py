"""Stage 1: which route serves a request."""

from dataclasses import replace
from functools import cache

from selector.decision import Decision
from selector.events import Request
from selector.policy import Policy, Route
from selector.stages import Refusal


class Router:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._pinned = cache(self._pin)

    def find(self, request: Request, decision: Decision) -> Route:
        policy, route = self._policy, None
        if request.route is not None and (route := policy.routes.get(request.route)) is None:
            raise Refusal("invalid", "unknown_route", "The policy has no route of that name.")
        if request.model is not None and request.model not in policy.auto_names:
            if request.model not in policy.pinned:
                raise Refusal(
                    "invalid", "unknown_model", "The policy has no model or entrypoint of that name."
                )
            route = self._pinned(route, request.model)
        route = route or next((r for r in policy.routes.values() if r.unconditional), policy.default_route)
        if route is None:
            raise Refusal("unavailable", "no_route", "No route matches, and the policy has no default model.")
        if route.name is not None:
            decision["route"] = route.name
        decision["algorithm"] = route.algorithm
        return route

    def _pin(self, route: Route | None, model: str) -> Route:
        """A pinned model is never ranked or replaced. A named route lends it its controls and strictness."""
        alone = self._policy.pinned[model]
        if route is None:
            return alone
        listed = tuple(candidate for candidate in route.candidates if candidate.model.name == model)
        strict = route.on_unavailable == "fail" or route.ranker.on_no_candidates == "fail"
        return replace(
            alone,
            name=route.name,
            candidates=listed or alone.candidates,
            requirements=route.requirements,
            on_unavailable="fail" if strict else "degrade",
        )
