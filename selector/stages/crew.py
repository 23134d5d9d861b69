"""Whom a job may call. Judges, planners and helpers pass the same stages as candidates do."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from selector.decision import CODES, Choice, Crew, Decision
from selector.events import Request
from selector.loopers.base import Looper
from selector.policy import Policy, Route
from selector.query import Option, Query
from selector.stages import Refusal, reject
from selector.stages.availability import available
from selector.stages.constraints import Constraints
from selector.stages.placement import place
from selector.stages.routing import query_for
from selector.tables.state import Tables

_WHERE_DATA_MAY_GO = {"request_id", "provider", "region", "tenant", "data_class", "exclude"}


class Hindrance(NamedTuple):
    """Why a named model has no sound deployment."""

    reasons: list[str]
    is_excluded: bool = False  # by a hard constraint, so waiting does not help
    last_resort: Choice | None = None
    retry_after_ms: int | None = None


def seat_named(
    route: Route, constraints: Constraints, query: Query
) -> tuple[dict[str, Choice], dict[str, Hindrance]]:
    """A sound deployment for each model that the algorithm names, or why it has none."""
    if route.named is None:
        return {}, {}
    pool = constraints.apply(route.named, query := _as_named_see_it(route, query))
    seats: dict[str, Choice] = {}
    hindered = {name: Hindrance(reasons, is_excluded=True) for name, reasons in pool.rejected.items()}
    # Each has its own part to play, so one that is sound does not stand in for another.
    for option in pool.eligible:
        alone = pool._replace(eligible=[option], deployments=[seat.state for seat in option.seats])
        notes: Decision = {"rejected": {}}  # type: ignore[typeddict-item]
        try:
            choice = place(available(route.named, alone, query, notes)[0], query)[0].choice
        except Refusal:
            choice = None
        if choice and not notes.get("degraded"):
            seats[option.label] = choice
        else:
            reasons = dict.fromkeys(chain(*notes["rejected_deployments"].values()))
            hindered[option.label] = Hindrance(list(reasons), False, choice, notes.get("retry_after_ms"))
    return seats, hindered


def _as_named_see_it(route: Route, query: Query) -> Query:
    if route.looper:
        return query
    # A helper reads only the request's text, and the ledger checks that against its window.
    request = Request(**query.request.model_dump(include=_WHERE_DATA_MAY_GO))
    return replace(query, request=request, input_tokens=0, output_budget=None, output_tokens=0)


def still_allows(policy: Policy, route: Route, request: Request, crew: Crew) -> bool:
    """Whether a crew that another policy chose passes this one's hard constraints. The request is as edited."""
    if route.cannot_run or (route.looper and route.looper.refusal(request)):
        return False
    tables = Tables(policy, "")
    query, constraints = query_for(route, request, tables, 0), Constraints(policy, tables)

    def allows(part: Route | None, choices: dict[str, Choice], query: Query) -> bool:
        options = constraints.apply(part, query).eligible if part else ()
        allowed = [(option.label, seat.choice) for option in options for seat in option.seats]
        return all(entry in allowed for entry in choices.items())

    # A helper's job calls no candidate, and its choice is checked when it comes back.
    return allows(route.named, crew["named"], _as_named_see_it(route, query)) and (
        route.looper is None or allows(route, crew["pool"], query)
    )


def start_job(
    route: Route, options: Sequence[Option], constraints: Constraints, query: Query, decision: Decision
) -> None:
    """Stands in for stages 4 to 8 on a looper's route."""
    request = query.request
    has_text = bool(request.messages or request.prompt)
    if not (has_text or request.preview or query.found):
        raise Refusal("invalid", "no_prompt", "This route calls models, so it needs messages or a prompt.")
    if has_text and route.looper and (problem := route.looper.refusal(request)):
        raise Refusal("invalid", "looper_refused", problem)
    if (
        count := len({(o.candidate.model.name, o.candidate.lora) for o in options})
    ) < route.minimum_candidates:
        message = f"The route needs {route.minimum_candidates} available candidates and has {count}."
        raise Refusal("unavailable", "minimum_candidates", message)
    named, hindered = seat_named(route, constraints, query)
    if hindered and route.looper:
        pool = {option.candidate.model.name for option in options}
        named |= _last_resorts(route.looper, pool, hindered, decision)
    decision["status"], decision["code"], decision["reason"] = "running", CODES["running"], "job_started"
    verb = "would run" if request.preview else "runs"
    decision["message"] = f"The request {verb} as a {route.algorithm} job, whose result follows separately."
    decision["job"] = {"pool": {o.label: place(o, query)[0].choice for o in options}, "named": named}


def _last_resorts(
    looper: Looper, pool: set[str], hindered: dict[str, Hindrance], decision: Decision
) -> dict[str, Choice]:
    """None are taken if the looper can do without. Raises Refusal if they are not enough."""
    taken = {}
    if not looper.can_run_without(set(hindered), pool):
        taken = {name: each.last_resort for name, each in hindered.items() if each.last_resort}
    absent = {name: each for name, each in hindered.items() if name not in taken}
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
        troubles = {f"{name}/{seat['deployment']}": hindered[name].reasons for name, seat in taken.items()}
        decision["rejected_deployments"] = troubles | decision.get("rejected_deployments", {})
    return taken
