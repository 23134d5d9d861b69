"""Stage 1: which route serves a request, and how that route's plugins would change it."""

from collections import Counter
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
from selector.pipeline.guards import apply_guards, without_embedded_text
from selector.pipeline.names import route_by_name
from selector.policy import Policy, Recipe, Route
from selector.signals.facts import Facts
from selector.signals.rules import MISS
from selector.tables.affinity import affinity_key
from selector.tables.prefixes import Prompt
from selector.tables.state import Tables

MAX_LISTED_SIGNALS = 128


class Router:
    """Finds a request's route in one policy. It owns only caches, which end with that policy."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._pinned = cache(self._pin)
        self._models_of = cache(self._listed_models)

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
                raise Refusal("unavailable", "tenant_route", "That route is not one of the tenant's.")
            if recipe is None and model not in self._models_of(allowed):
                raise Refusal("unavailable", "tenant_route", "None of the tenant's routes has that model.")
        if recipe is None:
            route = self._pinned(route, model)
        elif recipe.name != "default":
            decision["recipe"] = recipe.name
        if route is None and recipe is not None:
            route = _match(recipe, request, decision, allowed, found, can_wait)
            if route is None and allowed is not None:
                raise Refusal("unavailable", "tenant_route", "None of the tenant's routes matches.")
            route = route or recipe.default_route
        if route is None:
            raise Refusal("unavailable", "no_route", "No route matches, and the policy has no default model.")
        if route.name is not None:
            decision["route"] = route.name
        decision["algorithm"] = route.algorithm
        if route.cannot_run:
            raise Refusal("unavailable", *route.cannot_run)
        return route

    def _listed_models(self, routes: frozenset[str]) -> set[str]:
        """A looper's members serve only inside its job."""
        listing = (route for route in self._policy.all_routes() if route.name in routes and not route.looper)
        return {candidate.model.name for route in listing for candidate in route.candidates}

    def _pin(self, route: Route | None, model: str) -> Route:
        """A pinned model is never replaced. A named route that lists it still applies its controls, floor and SLOs."""
        listed = (
            tuple(candidate for candidate in route.candidates if candidate.model.name == model)
            if route
            else ()
        )
        if route is None or not listed or route.cannot_run or route.looper:
            return replace(self._policy.pinned[model], name=route.name if route else None)
        return replace(
            route,
            candidates=listed,
            minimum_candidates=1,
            probe_rate=0.0,
            origin="pinned",
            when_too_long=None,
        )


def _match(
    recipe: Recipe,
    request: Request,
    decision: Decision,
    allowed: frozenset[str] | None,
    found: JobOutput | None,
    can_wait: bool,
) -> Route | None:
    facts = Facts(request, recipe.thresholds, recipe.learned, found.signals if found else None)
    unread: set[str] = set()
    try:
        return _best(recipe, facts, unread, allowed, can_wait)
    finally:
        if facts.readings:
            _list_signals(facts, unread, decision)


def _list_signals(facts: Facts, unread: set[str], decision: Decision) -> None:
    """A long list loses its plain misses, which say nothing that their absence does not."""
    known = {key: reading for key, reading in facts.readings.items() if reading.known}
    unknown = [key for key in facts.readings if key not in known]
    if not facts.request.explain:
        if unread or len(known) > MAX_LISTED_SIGNALS:
            kept = {
                key: reading
                for key, reading in known.items()
                if reading.matched or reading.confidence or reading.value or key in facts.always_listed
            }
            left_out = Counter(key.partition(":")[0] for key in known if key not in kept)
            left_out["keyword"] += len(unread.difference(facts.readings))
            known = kept
            if left_out.total():
                decision["signals_left_out"] = dict(+left_out)
        if len(unknown) > MAX_LISTED_SIGNALS:
            decision["unknown_signals_left_out"] = len(unknown) - MAX_LISTED_SIGNALS
            del unknown[MAX_LISTED_SIGNALS:]
    if known:
        decision["signals"] = {key: reading.report() for key, reading in known.items()}
    if unknown:
        decision["unknown_signals"] = unknown


def _keywords_found(recipe: Recipe, facts: Facts) -> set[str] | None:
    """The signals whose keywords the text holds. None if routes may not be ruled out by that."""
    if facts.text is None or facts.request.explain or facts.has_given("keyword"):
        return None
    return set(recipe.keyword_index.found(facts))


def _best(
    recipe: Recipe, facts: Facts, unread: set[str], allowed: frozenset[str] | None, can_wait: bool
) -> Route | None:
    """The routes come by falling priority, and then by name.

    Once the decision has too many signals to list its misses, a route whose keywords are absent is passed over.
    Its signals are added to `unread`.
    """
    matches: list[tuple[Route, float]] = []
    found, is_long, wanted = None, False, set[str]()
    for route in recipe.routes.values():
        if matches and recipe.priority_decides and route.priority < matches[0][0].priority:
            break
        if route.is_only_named:
            continue
        # A fixed response calls no model, and is how a policy blocks a request, so it holds for every tenant.
        if allowed is not None and route.name not in allowed and route.fixed_response is None:
            continue
        condition = route.condition
        if condition and condition.keywords:
            if not is_long and len(facts.readings) > MAX_LISTED_SIGNALS:
                found, is_long = _keywords_found(recipe, facts), True
            if found is not None and found.isdisjoint(condition.keywords):
                unread |= condition.keywords
                continue
        confidence = condition.test(facts) if condition else 0.0
        if can_wait and condition and condition.needs and (kinds := facts.pending(condition.needs)):
            sure = condition.sure_test(facts)
            if sure is None or (sure != MISS and (recipe.by_confidence or recipe.has_tiers)):
                wanted |= kinds
                continue
        if confidence is None and condition:
            if condition.on_unknown == "fail_request":
                message = f"The route {route.name} needs a signal that is unknown, and its on_unknown is fail_request."
                raise Refusal("unavailable", "unknown_signal", message)
            confidence = 0.0 if condition.on_unknown == "match" else MISS
        if confidence is not None and confidence != MISS:
            matches.append((route, confidence))
    if wanted:
        needed = NeedsJob(
            "signals", kinds=wanted | recipe.composer_kinds if "complexity" in wanted else wanted
        )
        needed.recipe = recipe.name
        raise needed
    if recipe.by_confidence or any(route.tier for route, _ in matches):
        matches.sort(key=lambda match: (match[0].tier, -match[1], -match[0].priority))
    else:
        matches.sort(key=lambda match: (-match[0].priority, -match[1]))
    return matches[0][0] if matches else None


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
    if size:
        context.size = size
    if name := request.prefix_key or request.session_id:
        context.affinity_key = key = affinity_key(request.tenant, name)
        context.cached_prefixes = tables.affinity.since(key, context.now_s - tables.feed.settings.affinity_s)
    if route.ranker.follows_prefixes and (hashes := request.prefix_hashes or prefix_hashes(request)):
        context.prompt = Prompt(hashes, request.tenant, tokens)
    return context
