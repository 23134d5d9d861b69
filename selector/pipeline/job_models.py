"""Whom a job may call. Judges, planners and helpers pass the same stages as candidates do."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple, cast

from selector.algorithms.context import LiveCandidate, RoutingContext
from selector.loopers.base import Looper
from selector.model.decision import CODES, Choice, Decision, JobModels, Refusal, reject
from selector.model.events import Request
from selector.model.tenants import Restrictions, tenant_of
from selector.pipeline.availability import check_availability, retry_after_ms
from selector.pipeline.constraints import Constraints
from selector.pipeline.guards import apply_guards
from selector.pipeline.placement import place
from selector.pipeline.routing import context_for
from selector.policy import Policy, Route
from selector.tables.state import Tables

_WHERE_DATA_MAY_GO = {"request_id", "provider", "region", "tenant", "data_class", "exclude"}


class Unavailability(NamedTuple):
    """Why a named model has no healthy deployment."""

    reasons: list[str]
    is_excluded: bool = False  # by a hard constraint, so waiting does not help
    last_resort: Choice | None = None
    retry_after_ms: int | None = None


def place_named(
    route: Route, constraints: Constraints, context: RoutingContext
) -> tuple[dict[str, Choice], dict[str, Unavailability]]:
    """A healthy deployment for each model that the algorithm names, or why it has none."""
    if route.named is None:
        return {}, {}
    pool = constraints.apply(route.named, context := _context_of_named(route, context))
    endpoints: dict[str, Choice] = {}
    unavailable = {name: Unavailability(reasons, is_excluded=True) for name, reasons in pool.rejected.items()}
    # Each is checked alone, because one named model cannot stand in for another.
    for candidate in pool.eligible:
        alone = pool.only(candidate)
        left, blocked, is_last_resort = check_availability(route.named, alone, context) or (
            [candidate],
            {},
            False,
        )
        choice = place(left[0], context)[0].choice if left else None
        if choice and not is_last_resort:
            endpoints[candidate.label] = choice
        else:
            wait_ms = None if choice else retry_after_ms(blocked.values(), context.now_s)
            reasons = list(dict.fromkeys(chain(*blocked.values())))
            unavailable[candidate.label] = Unavailability(reasons, False, choice, wait_ms)
    return endpoints, unavailable


def _context_of_named(route: Route, context: RoutingContext) -> RoutingContext:
    if route.looper:
        return context
    # A helper reads only the request's text, and its job checks that against its window.
    request = Request(**context.request.model_dump(include=_WHERE_DATA_MAY_GO))
    return replace(context, request=request, input_tokens=0, output_budget=None, output_tokens=0, size=None)


def still_allows(policy: Policy, route: Route, request: Request, job_models: JobModels) -> bool:
    """Whether the models that another policy chose for a job pass this one's hard constraints. The request is as edited."""
    restrictions = tenant.restrictions if (tenant := tenant_of(policy.tenants, request.tenant)) else None
    try:
        if policy.guards:  # with no job to compute them, their learned signals are unknown
            restrictions = apply_guards(policy, request, restrictions, cast(Decision, {}))
    except Refusal:
        return False
    if route.cannot_run or _refusal(route, request, restrictions):
        return False
    if restrictions and restrictions.routes is not None and route.name not in restrictions.routes:
        return False
    tables = Tables(policy.table_layout(), "")
    context, constraints = context_for(route, request, tables, 0), Constraints(policy, tables)
    context.restrictions = restrictions

    def allows(part: Route | None, choices: dict[str, Choice], context: RoutingContext) -> bool:
        candidates = constraints.apply(part, context).eligible if part else ()
        allowed = [
            (candidate.label, endpoint.choice) for candidate in candidates for endpoint in candidate.endpoints
        ]
        return all(entry in allowed for entry in choices.items())

    # A helper's job calls no candidate, and its choice is checked when it comes back.
    return allows(route.named, job_models["named"], _context_of_named(route, context)) and (
        route.looper is None or allows(route, job_models["pool"], context)
    )


def _refusal(route: Route, request: Request, restrictions: Restrictions | None) -> str | None:
    """A looper's verifier is no deployment, so the looper itself says whether the request may go there."""
    if route.looper is None:
        return None
    if (problem := route.looper.refusal(request)) or restrictions is None:
        return problem
    if restrictions.providers is not None and route.looper.has_verifier:
        return "The route's verifier is not known to belong to the provider that a guard requires."
    for data_class in restrictions.data_classes:
        problems = [
            route.looper.refusal(request.model_copy(update={"region": region, "data_class": data_class}))
            for region in restrictions.regions or [None]
        ]
        if all(problems):
            return problems[0]
    return None


def start_job(
    route: Route,
    candidates: Sequence[LiveCandidate],
    constraints: Constraints,
    context: RoutingContext,
    decision: Decision,
) -> None:
    """Stands in for stages 4 to 8 on a looper's route."""
    request = context.request
    has_text = bool(request.messages or request.prompt)
    if not (has_text or request.preview or context.job_output):
        raise Refusal("invalid", "no_prompt", "This route calls models, so it needs messages or a prompt.")
    if has_text and (problem := _refusal(route, request, context.restrictions)):
        raise Refusal("invalid", "looper_refused", problem)
    if (count := len({(c.spec.model.name, c.spec.lora) for c in candidates})) < route.minimum_candidates:
        message = f"The route needs {route.minimum_candidates} available candidates and has {count}."
        raise Refusal("unavailable", "minimum_candidates", message)
    named, unavailable = place_named(route, constraints, context)
    if unavailable and route.looper:
        pool = {candidate.spec.model.name for candidate in candidates}
        named |= _last_resorts(route.looper, pool, unavailable, decision)
    decision["status"], decision["code"], decision["reason"] = "running", CODES["running"], "job_started"
    verb = "would run" if request.preview else "runs"
    decision["message"] = f"The request {verb} as a {route.algorithm} job, whose result follows separately."
    decision["job"] = {"pool": {c.label: place(c, context)[0].choice for c in candidates}, "named": named}


def _last_resorts(
    looper: Looper, pool: set[str], unavailable: dict[str, Unavailability], decision: Decision
) -> dict[str, Choice]:
    """None are taken if the looper can do without. Raises Refusal if they are not enough."""
    taken = {}
    if not looper.can_run_without(set(unavailable), pool):
        taken = {name: each.last_resort for name, each in unavailable.items() if each.last_resort}
    absent = {name: each for name, each in unavailable.items() if name not in taken}
    reject(decision, {name: each.reasons for name, each in absent.items()})
    if excluded := [name for name, each in absent.items() if each.is_excluded]:
        message = f"The route needs {', '.join(excluded)}, which may not serve this request."
        raise Refusal("unavailable", "required_model_excluded", message)
    if not looper.can_run_without(set(absent), pool):
        waits_ms = {name: ms for name, each in absent.items() if (ms := each.retry_after_ms) is not None}
        for wait_ms in sorted(waits_ms.values()):
            back = {name for name, ms in waits_ms.items() if ms <= wait_ms}
            if looper.can_run_without(absent.keys() - back, pool):
                decision["retry_after_ms"] = wait_ms
                break
        message = f"The route cannot run while {', '.join(absent)} cannot be called."
        raise Refusal("unavailable", "required_model_excluded", message)
    if taken:
        decision["degraded"] = True
        overlooked = {
            f"{name}/{endpoint['deployment']}": unavailable[name].reasons for name, endpoint in taken.items()
        }
        decision["rejected_deployments"] = overlooked | decision.get("rejected_deployments", {})
    return taken
