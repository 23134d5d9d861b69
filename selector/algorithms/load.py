"""Calls in flight as a measure of load, corrected for calls that fail early and for those that others send."""

from collections.abc import Sequence
from itertools import islice
from math import ceil
from operator import attrgetter

from selector.algorithms.context import Endpoint, LiveCandidate, RoutingContext

# Two errors in a row stay below the least, so that chance moves no traffic.
_LEAST_EXCESS, _MAX_EXCESS = 0.2, 0.9
_INFLIGHT = attrgetter("state.inflight")


def endpoint_loads(endpoints: Sequence[Endpoint], context: RoutingContext) -> list[int]:
    counts = [*map(_INFLIGHT, endpoints)]
    if context.now_s >= context.tables.feed.unserved_until_s:
        return counts
    return _corrected(counts, [_unserved_share(endpoint, context) for endpoint in endpoints])


def placement_loads(endpoints: Sequence[Endpoint], context: RoutingContext) -> list[int]:
    """`endpoint_loads`, and the calls that others have sent."""
    loads = endpoint_loads(endpoints, context)
    if context.now_s >= context.tables.feed.queues_known_until_s:
        return loads
    others = other_loads(endpoints, context.now_s)
    return [load + other for load, other in zip(loads, others, strict=True)]


def other_loads(endpoints: Sequence[Endpoint], now_s: float) -> list[int]:
    """The calls that others have sent to each endpoint whose queue is read.

    One without a fresh reading is taken to be as busy as the mean of the rest. A server that is too busy to serve
    its metrics would otherwise look the idlest.
    """
    readings = [endpoint.state.other_calls(now_s) for endpoint in endpoints]
    known = [calls for calls in readings if calls is not None]
    mean = ceil(sum(known) / len(known)) if known else 0
    return [
        calls if calls is not None else mean if endpoint.state.spec.queue_metrics else 0
        for endpoint, calls in zip(endpoints, readings, strict=True)
    ]


def candidate_loads(pool: Sequence[LiveCandidate], context: RoutingContext) -> list[int]:
    shares = [min([_unserved_share(each, context) for each in candidate.endpoints]) for candidate in pool]
    loads = _corrected([candidate.state.inflight for candidate in pool], shares)
    if context.now_s >= context.tables.feed.queues_known_until_s:
        return loads
    others = iter(other_loads([each for candidate in pool for each in candidate.endpoints], context.now_s))
    return [load + sum(islice(others, len(each.endpoints))) for load, each in zip(loads, pool, strict=True)]


def _unserved_share(endpoint: Endpoint, context: RoutingContext) -> float:
    return endpoint.state.health.reliability.unserved_share(context.now_s)


def _corrected(counts: list[int], unserved_shares: list[float]) -> list[int]:
    """Each count, plus the calls that it would hold if it answered as often as the best of them.

    A caller's bad requests fail everywhere alike, and so add nothing. Only whole calls are added, so that
    a few errors do not decide between idle deployments.
    """
    least, busiest = min(unserved_shares), max(counts) + 1
    excesses = [
        min(_MAX_EXCESS, share - least) if share - least >= _LEAST_EXCESS else 0.0
        for share in unserved_shares
    ]
    return [
        count + int(busiest * excess / (1 - excess)) for count, excess in zip(counts, excesses, strict=True)
    ]
