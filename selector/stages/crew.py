"""Whom a job may call. Judges, planners and helpers pass the same stages as candidates do."""

from collections.abc import Sequence
from dataclasses import replace

from selector.decision import CODES, Choice, Decision
from selector.events import Request
from selector.policy import Route
from selector.query import Option, Query
from selector.stages import Refusal, Rejections, reject
from selector.stages.availability import available
from selector.stages.constraints import Constraints
from selector.stages.placement import place

_WHERE_DATA_MAY_GO = {"request_id", "provider", "region", "tenant", "data_class", "exclude"}


def seat_named(route: Route, constraints: Constraints, query: Query) -> tuple[dict[str, Choice], Rejections]:
    """A deployment for each model that the algorithm names, or the reasons why it has none."""
    if route.named is None:
        return {}, {}
    if route.looper is None:
        # A helper reads only the request's text, and the ledger checks that against its window.
        request = Request(**query.request.model_dump(include=_WHERE_DATA_MAY_GO))
        query = replace(query, request=request, input_tokens=0, output_budget=None, output_tokens=0)
    pool = constraints.apply(route.named, query)
    notes: Decision = {"rejected": pool.rejected}  # type: ignore[typeddict-item]
    try:
        options = available(route.named, pool, query, notes)
    except Refusal:
        options = ()
    return _seats(options, query), notes["rejected"]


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
    named, excluded = seat_named(route, constraints, query)
    if excluded:
        reject(decision, excluded)
        message = f"The route needs {', '.join(excluded)}, which may not serve this request."
        raise Refusal("unavailable", "required_model_excluded", message)
    decision["status"], decision["code"], decision["reason"] = "running", CODES["running"], "job_started"
    verb = "would run" if request.preview else "runs"
    decision["message"] = f"The request {verb} as a {route.algorithm} job, whose result follows separately."
    decision["job"] = {"pool": _seats(options, query), "named": named}


def _seats(options: Sequence[Option], query: Query) -> dict[str, Choice]:
    return {option.label: place(option, query)[0].choice for option in options}
