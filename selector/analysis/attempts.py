"""What became of a decision: each call that was made for it, as its reports tell."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from selector.model.events import Completion, Started
from selector.policy import Policy


class Attempt(NamedTuple):
    number: int
    model: str | None
    deployment: str | None
    status: str  # a completion's, or `unreported`
    http_status: int | None = None
    ended_after_ms: float | None = None  # since the decision
    ttft_ms: float | None = None
    duration_ms: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: tuple[float, str] | None = None  # with its currency


def attempts_of(
    decision: Mapping[str, Any], reports: Iterable[Started | Completion], policy: Policy | None
) -> list[Attempt]:
    """In order, up to the highest that was reported. Of a repeated report the first counts, as in the engine."""
    started: dict[int, Started] = {}
    ended: dict[int, Completion] = {}
    for report in reports:
        if isinstance(report, Started):
            started[report.attempt or 0] = report
        else:
            ended.setdefault(report.attempt or 0, report)
    count = max([*started, *ended], default=-1) + 1
    return [_attempt(n, decision, started.get(n), ended.get(n), policy) for n in range(count)]


def _attempt(
    number: int,
    decision: Mapping[str, Any],
    start: Started | None,
    end: Completion | None,
    policy: Policy | None,
) -> Attempt:
    # Only the first attempt is known to follow the decision. A fallback is whatever its reports say.
    model, deployment = (decision.get("model"), decision.get("deployment")) if number == 0 else (None, None)
    for report in filter(None, (start, end)):
        if report.model not in (None, model) and not (model and policy and report.model not in policy.models):
            model, deployment = report.model, None
        deployment = report.deployment or deployment
    if end is None:
        return Attempt(number, model, deployment, "unreported")
    after_ms = None if end.time is None else max(0.0, end.time - decision["time"]) * 1000
    times = after_ms, end.ttft_ms, end.duration_ms
    return Attempt(
        number,
        model,
        deployment,
        end.outcome(),
        end.http_status,
        *times,
        end.input_tokens,
        end.output_tokens,
        _cost(end, model, policy),
    )


def _cost(end: Completion, model: str | None, policy: Policy | None) -> tuple[float, str] | None:
    """From what the call really used. Without both counts it is unknown."""
    if policy is None or model not in policy.models or end.input_tokens is None or end.output_tokens is None:
        return None
    price, tokens = policy.models[model or ""].price, (end.input_tokens, end.output_tokens)
    cost = (
        price.cost(*tokens, min(end.cached_tokens or 0, end.input_tokens), end.cache_write_tokens or 0)
        if any(tokens)
        else 0.0
    )
    return None if cost is None else (cost, price.currency)


def _place_of(attempt: Attempt) -> str:
    return (attempt.model or "an unnamed model") + (f" on {attempt.deployment}" if attempt.deployment else "")


def outcome_of(attempts: Sequence[Attempt]) -> str:
    served = next((each for each in attempts if each.status == "ok"), None)
    last = served or attempts[-1]
    where, first = _place_of(last), attempts[0]
    if served is first:
        return f"Served by {where}."
    if served:
        end = "has not been reported as ended" if first.status == "unreported" else f"ended as {first.status}"
        return f"Served by {where}, at attempt {last.number}. The first call, to {_place_of(first)}, {end}."
    if last.status == "unreported":
        return f"Attempt {last.number}, at {where}, has not been reported as ended."
    return f"Not served. The last attempt, at {where}, ended as {last.status}."
