"""Stage 3: health and headroom."""

from collections.abc import Callable, Iterable, Sequence
from math import ceil, inf

from selector.decision import Decision
from selector.policy import Route
from selector.query import Option, Query
from selector.stages import Refusal, reject
from selector.stages.constraints import Pool
from selector.tables.health import THROTTLES

# The provider would refuse the call, so it is never a last resort.
_THROTTLED = THROTTLES | {"rpm", "tpm", "headroom_requests", "headroom_tokens"}
Blocks = dict[str, float]


def available(route: Route, pool: Pool, query: Query, decision: Decision) -> Sequence[Option]:
    now_s = query.now_s
    for deployment in pool.deployments:
        if deployment.watch_from_s <= now_s:
            break
    else:
        return pool.eligible

    blocked = {
        deployment.label: blocks
        for deployment in pool.deployments
        if deployment.watch_from_s <= now_s
        and (blocks := deployment.blocks(query.input_tokens, query.output_tokens, now_s))
    }
    if not blocked:
        return pool.eligible

    def tolerating(accept: Callable[[Blocks], bool]) -> list[Option]:
        seats = ((o, [s for s in o.seats if accept(blocked.get(s.state.label, {}))]) for o in pool.eligible)
        return [option.limited_to(kept) for option, kept in seats if kept]

    options = tolerating(lambda blocks: not blocks)
    if not options and pool.deployments[0].feed.is_stale(now_s):
        # Nobody is being heard from, so the fault is the feed's. Stale telemetry never stops traffic.
        options = tolerating(lambda blocks: blocks.keys() <= {"silent"})
    if not options and route.on_unavailable != "fail" and route.ranker.on_no_candidates != "fail":
        # One that is only busy is a better last resort than one that is failing.
        options = tolerating(lambda blocks: blocks.keys() <= {"max_inflight", "half_open"})
        options = options or tolerating(lambda blocks: _THROTTLED.isdisjoint(blocks))
        decision["degraded"] = True
    _explain(pool.eligible, options, blocked, decision)
    if not options:
        if (wait_ms := retry_after_ms(blocked.values(), now_s)) is not None:
            decision["retry_after_ms"] = wait_ms
        if all(not _THROTTLED.isdisjoint(blocks) for blocks in blocked.values()):
            raise Refusal("unavailable", "throttled", "Every eligible deployment is throttled.")
        raise Refusal("unavailable", "unhealthy", "Every eligible deployment is failing, full or throttled.")
    return options


def retry_after_ms(each_blocks: Iterable[Blocks], now_s: float) -> int | None:
    """Until the first of these deployments is free, if that is known."""
    free_s = min((max(blocks.values()) for blocks in each_blocks if blocks), default=inf)
    return None if free_s == inf else ceil(round((free_s - now_s) * 1000, 2))


def _explain(
    before: Sequence[Option], after: Sequence[Option], blocked: dict[str, Blocks], decision: Decision
) -> None:
    remaining = {option.label for option in after}
    reasons = {
        option.label: list(
            dict.fromkeys(reason for seat in option.seats for reason in blocked[seat.state.label])
        )
        for option in before
        if option.label not in remaining
    }
    reject(decision, reasons)
    listed = {label: list(blocks) for label, blocks in blocked.items()}
    decision["rejected_deployments"] = decision.get("rejected_deployments", {}) | listed
