"""Stage 1: which route serves a request."""

from selector.events import Request
from selector.policy import Policy, Route
from selector.stages import Refusal


def find_route(policy: Policy, request: Request) -> Route:
    route = None
    if request.route is not None and (route := policy.routes.get(request.route)) is None:
        raise Refusal("invalid", "unknown_route", "The policy has no route of that name.")
    if request.model is not None and request.model not in policy.auto_names:
        if (pinned := policy.pinned.get(request.model)) is None:
            raise Refusal("invalid", "unknown_model", "The policy has no model or entrypoint of that name.")
        return pinned
    route = route or next((r for r in policy.routes.values() if r.unconditional), policy.default_route)
    if route is None:
        raise Refusal("unavailable", "no_route", "No route matches, and the policy has no default model.")
    return route
