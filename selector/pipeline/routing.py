"""Stage 1: which route serves a request, and how that route's plugins would change it."""

from dataclasses import replace
from functools import cache

from selector.algorithms.context import RoutingContext
from selector.model.content import capability
from selector.model.decision import Decision, Refusal
from selector.model.events import Request
from selector.model.jobs import JobOutput, NeedsJob
from selector.model.prefix_hashes import prefix_hashes
from selector.model.prompt_size import estimated_size, part_sizes
from selector.model.size import NO_SIZE, total
from selector.model.specs import Edits
from selector.model.tenants import Restrictions
from selector.model.text_size import text_size
from selector.model.wording import listed
from selector.pipeline.guards import apply_guards, without_embedded_text
from selector.pipeline.matching import match_route
from selector.pipeline.names import route_by_name
from selector.pipeline.route_index import RouteIndex
from selector.policy import Policy, Recipe, Route
from selector.tables.affinity import affinity_key
from selector.tables.prefixes import Prompt
from selector.tables.state import Tables


class Router:
    """Finds a request's route in one policy. It owns only caches, which end with that policy."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._pinned = cache(self._pin)
        self._index = cache(RouteIndex)
        self._models_of = cache(self._listed_models)
        self._names_of = cache(lambda routes: listed(sorted(routes)) or "no route")

    def guard_and_find(
        self,
        request: Request,
        decision: Decision,
        restrictions: Restrictions | None,
        found: JobOutput | None,
        can_wait: bool,
    ) -> tuple[Route, Restrictions | None]:
        """With `can_wait` it raises NeedsJob, once, for all the signals that guards and rules depend on."""
        allowed = restrictions.routes if restrictions else None
        can_wait = can_wait and found is None
        if self._policy.guards:
            try:
                restrictions = apply_guards(self._policy, request, restrictions, decision, found, can_wait)
            except NeedsJob as needed:
                try:
                    self.find(request, decision, allowed, None, can_wait)
                except NeedsJob as more:
                    needed.kinds, needed.recipe = more.kinds, more.recipe
                raise
        return self.find(request, decision, allowed, found, can_wait), restrictions

    def find(
        self,
        request: Request,
        decision: Decision,
        allowed: frozenset[str] | None,
        found: JobOutput | None = None,
        can_wait: bool = False,
    ) -> Route:
        """`allowed` names the routes of the request's tenant, if it has a list."""
        policy, model, route = self._policy, request.model, None
        if policy.guards:
            request = without_embedded_text(request)
        if policy.route_names and (route := route_by_name(policy, request)):
            request, model = request.model_copy(update={"route": route.name}), None
            recipe: Recipe | None = policy.recipes[route.recipe]
        else:
            recipe = policy.recipes.get(policy.entry_names.get(model, "") if model else "default")
        if recipe is None and model not in policy.pinned and not (recipe := policy.aliases.get(model or "")):
            raise Refusal("invalid", "unknown_model", "The policy has no model or entrypoint of that name.")
        if (
            request.route is not None
            and (route := (recipe or policy.recipes["default"]).routes.get(request.route)) is None
        ):
            raise Refusal("invalid", "unknown_route", "The policy has no route of that name in this recipe.")
        if allowed is not None:
            if route is not None and route.name not in allowed:
                raise self._not_allowed(f"The route {route.name} is not one of the tenant's.", allowed)
            if recipe is None and model not in self._models_of(allowed):
                raise self._not_allowed(f"None of the tenant's routes has the model {model}.", allowed)
        if recipe is None:
            route = self._pinned(route, model)
        elif recipe.name != "default":
            decision["recipe"] = recipe.name
        if route is None and recipe is not None:
            route = match_route(recipe, self._index(recipe), request, decision, allowed, found, can_wait)
            if route is None and allowed is not None:
                raise self._not_allowed("None of the tenant's routes matches.", allowed)
            route = route or recipe.default_route
        if route is None:
            raise Refusal("unavailable", "no_route", "No route matches, and the policy has no default model.")
        if route.name is not None:
            decision["route"] = route.name
        decision["algorithm"] = route.algorithm
        if route.cannot_run:
            raise Refusal("unavailable", *route.cannot_run)
        return route

    def _not_allowed(self, problem: str, allowed: frozenset[str]) -> Refusal:
        return Refusal(
            "unavailable", "tenant_route", f"{problem} The tenant may use {self._names_of(allowed)}."
        )

    def _listed_models(self, routes: frozenset[str]) -> set[str]:
        """A looper's members serve only inside its job."""
        listing = (route for route in self._policy.all_routes() if route.name in routes and not route.looper)
        return {candidate.model.name for route in listing for candidate in route.candidates}

    def _pin(self, route: Route | None, model: str) -> Route:
        """A pinned model is never replaced. A named route that lists it still applies its controls, floor and SLOs."""
        entries = (
            tuple(candidate for candidate in route.candidates if candidate.model.name == model)
            if route
            else ()
        )
        if route is None or not entries or route.cannot_run or route.looper:
            return replace(self._policy.pinned[model], name=route.name if route else None)
        return replace(
            route,
            candidates=entries,
            minimum_candidates=1,
            probe_rate=0.0,
            origin="pinned",
            when_too_long=None,
        )


def edited(request: Request, edits: Edits) -> Request:
    """The request as the model would get it. The caller makes these changes; we only foresee them."""
    changes: dict[str, object] = dict.fromkeys(edits.dropped)
    implied = {"tools"} if "tools" in edits.dropped else set()
    if "response_format" in edits.dropped and "response_format" in (request.input_estimate or ()):
        implied.add("json_schema")  # the capability stands for a schema that was measured elsewhere
    if implied and request.capabilities:
        changes["capabilities"] = tuple(
            name for name in request.capabilities if capability(name) not in implied
        )
    request = request.model_copy(update=changes)
    budget = edits.default_budget if request.max_output_tokens is None else request.max_output_tokens
    if budget is not None:
        budget = min(budget, edits.budget_limit or budget)
    if request.input_estimate is None and (tokens := request.input_tokens) is not None:
        changes = {"input_tokens": tokens and tokens + edits.added_tokens}
    else:
        sizes = {part: size for part, size in part_sizes(request).items() if part not in edits.dropped}
        if sizes and edits.system_prompt:
            sizes["prompt"] = total([sizes.get("prompt", NO_SIZE), text_size(edits.system_prompt[0])])
        changes = {"input_tokens": None, "input_estimate": sizes}
    return request.model_copy(update=changes | {"max_output_tokens": budget})


def context_for(route: Route, request: Request, tables: Tables, seed: int) -> RoutingContext:
    tokens, size = request.input_tokens, None
    if tokens is None or request.input_estimate is not None:
        size = estimated_size(request)
        tokens = size.likely if size else 0
    budget = request.max_output_tokens
    priced = (route.ranker.expected_output_tokens or 0) if budget is None else budget
    if budget is None and route.edits and route.edits.budget_is_automatic:
        budget = 1  # it will be whatever the model has room for, so there must be some
    context = RoutingContext(request, tables.now_s, seed, tokens, budget, priced, tables)
    if request.explain or request.preview:
        context.is_explained = True
    if size:
        context.size = size
    if name := request.prefix_key or request.session_id:
        context.affinity_key = key = affinity_key(request.tenant, name)
        context.cached_prefixes = tables.affinity.since(key, context.now_s - tables.feed.settings.affinity_s)
    if route.ranker.follows_prefixes and (hashes := request.prefix_hashes or prefix_hashes(request)):
        context.prompt = Prompt(hashes, request.tenant, tokens)
    return context
