"""Stage 3: health and headroom."""

from collections.abc import Callable, Iterable, Sequence
from math import ceil, inf
from typing import NamedTuple

from selector.algorithms.context import LiveCandidate, RoutingContext
from selector.model.decision import Decision, Refusal, reject
from selector.model.failures import THROTTLES
from selector.pipeline.comparison import outdone
from selector.pipeline.constraints import Pool
from selector.pipeline.queueing import queued_blocks, wait_or_refuse
from selector.policy import Route
from selector.tables.deployments import DeploymentState

# The provider would refuse the call, so it is never a last resort.
_THROTTLED = THROTTLES | {"rpm", "tpm", "headroom_requests", "headroom_tokens"}
Blocks = dict[str, float]  # each reason not to call a deployment, with the time at which it ends


class Availability(NamedTuple):
    candidates: Sequence[LiveCandidate]
    blocked: dict[str, Blocks]  # by deployment
    is_last_resort: bool = False


def check_availability(route: Route, pool: Pool, context: RoutingContext) -> Availability | None:
    """None in the usual case, when no eligible deployment is blocked."""
    now_s, blocked = context.now_s, None
    # Queued work is paced, so no amount of room makes sure that it is taken.
    tokens = inf if context.queue else context.input_tokens + context.output_tokens
    for deployment in pool.deployments:
        if deployment.next_check_s <= now_s or (
            deployment.room_tokens <= tokens and deployment.measure_room(now_s) <= tokens
        ):
            blocked = blocked or {}
            if blocks := blocks_of(deployment, context):
                blocked[deployment.label] = blocks
    return None if blocked is None else _without_blocked(route, pool, blocked, context)


def _without_blocked(
    route: Route, pool: Pool, blocked: dict[str, Blocks], context: RoutingContext
) -> Availability | None:
    now_s = context.now_s
    if blocked and route.ranker.learns_slots:
        for deployment in pool.deployments:
            if (
                blocked.get(deployment.label, {}).keys() == {"rate_limited"}
                and deployment.health.has_freed_slot()
            ):
                del blocked[deployment.label]
    if any("silent" in blocks for blocks in blocked.values()) and not any(
        deployment.has_been_heard() for deployment in pool.deployments
    ):
        # Other routes' callers report, but these may not.
        for blocks in blocked.values():
            blocks.pop("silent", None)
        blocked = {label: blocks for label, blocks in blocked.items() if blocks}

    def tolerating(accept: Callable[[Blocks], bool]) -> Sequence[LiveCandidate]:
        return pool.keeping(lambda label: accept(blocked.get(label, {})))

    candidates = pool.without(blocked) if blocked else pool.eligible
    if now_s < context.tables.feed.unserved_until_s and (passed_over := outdone(route, candidates, context)):
        blocked |= passed_over
        candidates = pool.without(blocked)
    if not blocked:
        return None
    if not candidates and pool.deployments[0].feed.is_stale(now_s):
        # No deployment is being heard from, so the completions are what has stopped. That never stops traffic.
        candidates = tolerating(lambda blocks: blocks.keys() <= {"silent"})
    if candidates or route.on_unavailable == "fail" or route.ranker.on_no_candidates == "fail":
        return Availability(candidates, blocked)
    # One that is only busy is a better last resort than one that is failing.
    candidates = tolerating(lambda blocks: blocks.keys() <= {"max_inflight", "half_open"})
    return Availability(candidates or tolerating(_THROTTLED.isdisjoint), blocked, is_last_resort=True)


def blocks_of(deployment: DeploymentState, context: RoutingContext) -> Blocks:
    """A prefix that is warm here is not held against a token limit that leaves out cache reads."""
    input_tokens = context.input_tokens
    if context.cached_prefixes and (share := deployment.headroom.uncounted_share):
        for entry in context.cached_prefixes:
            if entry.cached_tokens and f"{entry.model}/{entry.deployment}" == deployment.label:
                input_tokens -= min(entry.cached_tokens, round(share * input_tokens))
    blocks = deployment.blocks(input_tokens, context.output_tokens, context.now_s)
    if context.queue and not blocks:
        return queued_blocks(deployment, context.queue, input_tokens + context.output_tokens, context.now_s)
    return blocks


def available(
    route: Route, pool: Pool, context: RoutingContext, decision: Decision
) -> tuple[Sequence[LiveCandidate], bool]:
    """The candidates that can be called now, and whether they are a last resort. Raises Refusal if there are none."""
    found = check_availability(route, pool, context)
    if context.tables.has_queued_work and not context.request.preview:
        _share_with_queues(route, pool, found, context, decision)
    if found is None:
        return pool.eligible, False
    candidates, blocked, is_last_resort = found
    _explain(pool.eligible, candidates, blocked, decision)
    if not candidates:
        if (wait_ms := retry_after_ms(blocked.values(), context.now_s)) is not None:
            decision["retry_after_ms"] = wait_ms
        if all(not _THROTTLED.isdisjoint(blocks) for blocks in blocked.values()):
            raise Refusal("unavailable", "throttled", "Every eligible deployment is throttled.")
        if all(
            blocks.keys() == {"max_inflight"} or _THROTTLED & blocks.keys() for blocks in blocked.values()
        ):
            raise Refusal(
                "unavailable",
                "full",
                "Every eligible deployment that is not throttled is at its max_inflight.",
            )
        raise Refusal("unavailable", "unhealthy", "Every eligible deployment is failing, full or throttled.")
    decision["degraded"] = is_last_resort
    return candidates, is_last_resort


def _share_with_queues(
    route: Route, pool: Pool, found: Availability | None, context: RoutingContext, decision: Decision
) -> None:
    """Raises Refusal for queued work that finds no capacity. It has `retry_after_ms` if waiting can help."""
    if (queue := context.queue) is None:
        for deployment in () if route.looper else pool.deployments:
            deployment.queued.direct_s = context.now_s
    elif found and (found.is_last_resort or not found.candidates):
        _explain(pool.eligible, (), found.blocked, decision)
        tokens = context.input_tokens + context.output_tokens
        wait_s = wait_or_refuse(pool.deployments, found.blocked, queue, tokens, context.now_s)
        decision["retry_after_ms"] = ceil(1000 * wait_s)
        raise Refusal("unavailable", "full", "No eligible deployment has capacity for queued work.")
    else:
        for deployment in pool.deployments:
            deployment.queued.claims.pop(queue, None)


def retry_after_ms(each_blocks: Iterable[Blocks], now_s: float) -> int | None:
    """Until the first of these deployments is free, if that is known."""
    free_s = min((max(blocks.values()) for blocks in each_blocks if blocks), default=inf)
    return None if free_s == inf else ceil(round((free_s - now_s) * 1000, 2))


def _explain(
    before: Sequence[LiveCandidate],
    after: Sequence[LiveCandidate],
    blocked: dict[str, Blocks],
    decision: Decision,
) -> None:
    remaining = {candidate.label for candidate in after}
    reasons = {
        candidate.label: list(
            dict.fromkeys(
                reason for endpoint in candidate.endpoints for reason in blocked[endpoint.state.label]
            )
        )
        for candidate in before
        if candidate.label not in remaining
    }
    reject(decision, reasons)
    listed = {label: list(blocks) for label, blocks in blocked.items()}
    decision["rejected_deployments"] = decision.get("rejected_deployments", {}) | listed
