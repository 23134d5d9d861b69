"""Part of stage 1: the route whose rules a request matches, and the signals that its decision lists."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from selector.model.decision import Decision, Refusal
from selector.model.events import Request
from selector.model.jobs import JobOutput, NeedsJob
from selector.pipeline.route_index import RouteIndex
from selector.policy import Recipe, Route
from selector.signals.facts import NO, Facts
from selector.signals.rules import MISS

MAX_LISTED_SIGNALS = 128


def match_route(
    recipe: Recipe,
    index: RouteIndex,
    request: Request,
    decision: Decision,
    allowed: frozenset[str] | None,
    found: JobOutput | None,
    can_wait: bool,
) -> Route | None:
    facts = Facts(request, recipe.thresholds, recipe.learned, found.signals if found else None)
    routes = index.reachable(facts) if index.is_in_use else index.routes
    try:
        return _best(recipe, routes, facts, allowed, can_wait)
    finally:
        if index.is_in_use and request.explain:
            # Only after the choice, which the work of reading the other signals must not change.
            with suppress(Refusal):
                _best(recipe, index.routes, facts, allowed, False)
        elif index.is_in_use:
            decision["routes_ruled_out"] = len(index.routes) - len(routes)
        if facts.readings or index.is_in_use:
            _list_signals(facts, index, decision)


def _list_signals(facts: Facts, index: RouteIndex, decision: Decision) -> None:
    """A long list loses its plain misses, which say nothing that their absence does not."""
    known: dict[str, Any] = {}
    unknown = []
    for key, reading in facts.readings.items():
        if reading.known:
            known[key] = False if reading is NO else reading.report()
        else:
            unknown.append(key)
    if (index.is_in_use or len(known) > MAX_LISTED_SIGNALS) and not facts.request.explain:
        left_out = index.leave_out_misses(known, facts) if index.is_in_use else {}
        for key in list(known) if len(known) > MAX_LISTED_SIGNALS else ():
            matched, confidence, value, _, _ = facts.readings[key]
            if not (matched or confidence or value or key in facts.always_listed):
                del known[key]
                kind = key.partition(":")[0]
                left_out[kind] = left_out.get(kind, 0) + 1
        if left_out:
            decision["signals_left_out"] = left_out
    if len(unknown) > MAX_LISTED_SIGNALS and not facts.request.explain:
        decision["unknown_signals_left_out"] = len(unknown) - MAX_LISTED_SIGNALS
        del unknown[MAX_LISTED_SIGNALS:]
    if known:
        decision["signals"] = known
    if unknown:
        decision["unknown_signals"] = unknown


def _best(
    recipe: Recipe, routes: Sequence[Route], facts: Facts, allowed: frozenset[str] | None, can_wait: bool
) -> Route | None:
    """The routes come by falling priority, and then by name."""
    matches: list[tuple[Route, float]] = []
    wanted: set[str] = set()
    for route in routes:
        if matches and recipe.priority_decides and route.priority < matches[0][0].priority:
            break
        # A fixed response calls no model, and is how a policy blocks a request, so it holds for every tenant.
        if allowed is not None and route.name not in allowed and route.fixed_response is None:
            continue
        condition = route.condition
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
    if len(matches) <= 1:
        return matches[0][0] if matches else None
    if recipe.by_confidence or any(route.tier for route, _ in matches):
        return min(matches, key=lambda match: (match[0].tier, -match[1], -match[0].priority))[0]
    return min(matches, key=lambda match: (-match[0].priority, -match[1]))[0]
