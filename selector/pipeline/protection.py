"""Stage 6: keeps a session with its owner when a change of model would cost more than it gains.

The constants of `_worth_switching` are vLLM Semantic Router's, so that its configs behave alike here.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from selector.algorithms.base import Ranking
from selector.algorithms.context import LiveCandidate, RoutingContext
from selector.model.content import continuation_of
from selector.model.decision import Decision, ProtectionReport, Refusal
from selector.model.events import Request
from selector.model.specs import Protection
from selector.pipeline.availability import blocks_of, retry_after_ms
from selector.pipeline.constraints import Pool
from selector.policy import Route
from selector.tables.affinity import opaque
from selector.tables.sessions import Session

_FAILURES_TO_RESCUE = 2


class Verdict(NamedTuple):
    action: Literal["base", "hold", "switch", "refuse"]
    reason: str
    owner: LiveCandidate | None = None
    # The call cannot go to another candidate, even as a fallback.
    locked: bool = False


def session_key(route: Route, request: Request) -> str | None:
    if route.protection is None or request.session_id is None:
        return None
    conversation = request.conversation_id if route.protection.scope == "conversation" else None
    return opaque(request.tenant or "", route.recipe, request.session_id, conversation or "")


def protect(
    route: Route,
    settings: Protection,
    ranking: Ranking,
    pool: Pool,
    context: RoutingContext,
    decision: Decision,
) -> tuple[LiveCandidate, Sequence[LiveCandidate]]:
    """Returns the winner, and the candidates that its fallback chain may use."""
    base, session = ranking.order[0], context.tables.sessions.get(context.session_key or "", context.now_s)
    verdict = _judge(route, settings, session, ranking, context)
    report: ProtectionReport = {
        "mode": settings.mode,
        "verdict": verdict.action,
        "reason": verdict.reason,
        "base": base.label,
    }
    decision["protection"] = report
    if session:
        listed = _owner_among(pool.everyone, session)
        report["owner"] = listed.label if listed else session.owner.model
    if settings.mode == "apply" and session and verdict.action == "refuse":
        owner = _owner_among(pool.eligible, session)
        endpoints = owner.endpoints if owner else ()
        blocks = [blocks_of(endpoint.state, context) for endpoint in endpoints]
        if any(blocks) and (wait_ms := retry_after_ms(blocks, context.now_s)) is not None:
            decision["retry_after_ms"] = wait_ms
        message = f"This {verdict.reason} continuation needs {report['owner']}, which is excluded."
        raise Refusal("unavailable", "session_owner_excluded", message)
    winner, others = base, ranking.order
    if settings.mode == "apply" and verdict.owner and verdict.action == "hold":
        winner, others = verdict.owner, () if verdict.locked else others
    if winner.label != base.label:
        decision["reason"] = "session_hold"
        decision["message"] = (
            f"{winner.label} keeps its session ({verdict.reason}); {base.label} ranked first."
        )
    report["final"] = winner.label
    return winner, others


def leaves_free(settings: Protection, context: RoutingContext) -> bool:
    """Whether protection has nothing to keep for this request, so that a probe may use it."""
    if settings.mode == "observe":
        return True
    if continuation_of(context.request) != "portable":
        return False
    session = context.tables.sessions.get(context.session_key or "", context.now_s)
    return (
        session is None
        or (settings.scope == "conversation" and context.request.conversation_id is None)
        or 0 < settings.idle_s < context.now_s - session.seen_s
    )


def _owner_among(candidates: Sequence[LiveCandidate], session: Session) -> LiveCandidate | None:
    for candidate in candidates:
        spec = candidate.spec
        if session.is_owned_by(spec.model.name, spec.effort, spec.lora, spec.use_reasoning):
            return candidate
    return None


def _judge(
    route: Route, settings: Protection, session: Session | None, ranking: Ranking, context: RoutingContext
) -> Verdict:
    if session is None:
        return Verdict("base", "no_owner")
    owner, base = _owner_among(ranking.order, session), ranking.order[0]
    if (continuation := continuation_of(context.request)) != "portable":
        if owner and continuation == "nonportable" and session.owner.deployment:
            # The state that cannot move is held by one deployment, and the model's other deployments lack it.
            endpoints = [
                endpoint
                for endpoint in owner.endpoints
                if endpoint.target.deployment == session.owner.deployment
            ]
            owner = owner.limited_to(endpoints) if endpoints else None
        return Verdict("hold" if owner else "refuse", continuation, owner, locked=True)
    if owner is None:
        return Verdict("base", "owner_excluded")
    if owner is base:
        return Verdict("base", "owner_ranked_first", owner)
    if settings.scope == "conversation" and context.request.conversation_id is None:
        return Verdict("base", "no_conversation_id", owner)
    if session.failures >= _FAILURES_TO_RESCUE:
        return Verdict("switch", "owner_failing", owner)
    if 0 < settings.idle_s < context.now_s - session.seen_s:
        return Verdict("switch", "idle", owner)
    if settings.scope == "session":
        return Verdict("hold", "session_scope", owner)
    if session.route != route.name:
        return Verdict("switch", "route_changed", owner)
    if session.turns < settings.min_turns:
        return Verdict("hold", "min_turns", owner)
    merits = [
        ranking.merits[each.label] if ranking.merits else route.ranker.merit(ranking.scores.get(each.label))
        for each in (base, owner)
    ]
    pressure = max(_price_pressure(candidate, ranking.order) for candidate in (base, owner))
    if _worth_switching(
        merits[0] - merits[1], settings, session, _warmth(owner, session, context), pressure, context
    ):
        return Verdict("switch", "clear_lead", owner)
    return Verdict("hold", "lead_too_small", owner)


def _worth_switching(
    lead: float,
    settings: Protection,
    session: Session,
    warmth: float,
    pressure: float,
    context: RoutingContext,
) -> bool:
    history = session.history_tokens
    reuse = min(1.0, history / context.input_tokens) if context.input_tokens else 0.0
    continuity = 0.45 * reuse + 0.35 * min(1.0, history / 8192) + 0.20 * min(1.0, session.turns / 8)
    cache_value = 0.20 * continuity * warmth * (1 + 1.5 * pressure)
    owner_bonus = 0.10 + settings.stability * cache_value
    churn = 0.04 * min(1.0, session.switches / 8)
    rival_penalty = settings.margin + settings.stability * (0.05 + cache_value + churn)
    return lead > owner_bonus + rival_penalty


def _warmth(owner: LiveCandidate, session: Session, context: RoutingContext) -> float:
    samples, newest_s = owner.latency.samples("ttft")
    known: list[float] = [0.5 ** ((context.now_s - newest_s) / 60)] if samples else []
    if session.cached_share is not None:
        known.append(min(1.0, session.cached_share))
    return max(known, default=0.5)


def _price_pressure(candidate: LiveCandidate, pool: Sequence[LiveCandidate]) -> float:
    """What losing the cache costs on this model, as a share of the most it costs on any."""

    def premium(each: LiveCandidate) -> float | None:
        price = each.price
        full = price.cache_write or price.prompt
        return None if full is None or price.cached_input is None else max(0.0, full - price.cached_input)

    own, most = premium(candidate), max(premium(each) or 0.0 for each in pool)
    return 0.5 if own is None or not most else own / most
