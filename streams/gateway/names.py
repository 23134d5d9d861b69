"""The model names that `/v1/models` lists: those under which some call of this caller could be served."""

from collections.abc import Iterator
from typing import Any

from selector import Policy
from selector.model.specs import Deployment, Model, admits_data_class, admits_tenant
from selector.model.tenants import Restrictions, tenant_of
from selector.model.wildcards import captures
from selector.policy import Route


def model_list(policy: Policy, tenant: str | None) -> dict[str, Any]:
    """In one shape that both SDKs read."""
    same = {"object": "model", "type": "model", "owned_by": "route-selector", "created": 0}
    same["created_at"] = "1970-01-01T00:00:00Z"
    data = [{"id": each, "display_name": each} | same for each in _Caller(policy, tenant).names()]
    return {"object": "list", "data": data, "has_more": False}


class _Caller:
    """Only the policy counts here. A deployment's health and a tenant's spend change, and take no name away."""

    def __init__(self, policy: Policy, tenant: str | None) -> None:
        self._policy, self._tenant = policy, tenant
        listed = tenant_of(policy.tenants, tenant)
        self._restrictions = (listed.restrictions if listed else None) or Restrictions()
        own = (route for route in policy.all_routes() if self._may_use(route) and not route.looper)
        self._pinnable = {candidate.model.name for route in own for candidate in route.candidates}

    def names(self) -> Iterator[str]:
        policy = self._policy
        known = (*policy.entry_names, *policy.recipes["default"].routes, *policy.route_names, *policy.models)
        for name in dict.fromkeys(known):
            if "*" not in name and any(self._can_serve(route, name) for route in self._routes_of(name)):
                yield name

    def _may_use(self, route: Route) -> bool:
        return self._restrictions.routes is None or route.name in self._restrictions.routes

    def _routes_of(self, name: str) -> list[Route]:
        """A name with several meanings has the one that `target_of` gives it."""
        policy, is_free = self._policy, self._restrictions.routes is None
        if place := policy.route_names.get(name):
            routes = [policy.recipes[place[0]].routes[place[1]]]
        elif name in policy.entry_names:
            recipe = policy.recipes[policy.entry_names[name]]
            routes = [route for route in recipe.routes.values() if not route.is_only_named]
            routes += [recipe.default_route] if recipe.default_route else []
        elif name in policy.pinned:
            return [policy.pinned[name]] if is_free or name in self._pinnable else []
        else:
            routes = [policy.recipes["default"].routes[name]]
        return list(filter(self._may_use, routes))

    def _can_serve(self, route: Route, name: str) -> bool:
        if route.cannot_run:
            return False
        if route.fixed_response is not None:
            return True
        fills_id = any(captures(pattern, name) is not None for pattern in route.patterns)
        candidates = (*route.candidates, *(route.when_too_long.candidates if route.when_too_long else ()))
        usable = {
            (candidate.model.name, candidate.lora)
            for candidate in candidates
            for spec in candidate.model.deployments
            if spec.enabled
            and (spec.address or route.looper)  # a looper may have an endpoint of its own
            and (fills_id or "*" not in spec.provider_model_id)
            and self._admits(candidate.model, spec)
        }
        return len(usable) >= max(1, route.minimum_candidates)

    def _admits(self, model: Model, spec: Deployment) -> bool:
        restrictions = self._restrictions
        return (
            restrictions.allows(spec.region)
            and (model.price.is_known or not restrictions.needs_price)
            and all(
                admits_tenant(each.tenants, self._tenant)
                and admits_data_class(each.data_classes, restrictions.data_class)
                for each in (model, spec)
            )
        )
