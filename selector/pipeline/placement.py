"""Stage 7: the deployment of the chosen model, and the fallback chain."""

from collections.abc import Callable, Sequence
from functools import partial
from math import ceil, log
from typing import Any

from selector.algorithms.context import Endpoint, LiveCandidate, RoutingContext, tiers_of, unit_hash
from selector.algorithms.load import placement_loads
from selector.model.decision import Fallback
from selector.tables.latency import OWN_TTFT

MAX_FALLBACKS = 5
# A preferred deployment stands until it holds this much more than its share of the calls in flight.
_OVERLOAD_RATIO = 1.25
_OVERLOAD_SLACK = 2
# Latencies this close count as equal, so that noise does not take all the traffic to one place.
_LATENCY_BAND = 1.25

Weigh = Callable[[Endpoint], float]


def place(
    candidate: LiveCandidate, context: RoutingContext, favoured: Sequence[Endpoint] = ()
) -> tuple[Endpoint, str]:
    """The endpoint, and the rule that chose it. An algorithm's `favoured` endpoints stand in for load and latency."""
    if len(candidate.endpoints) == 1:
        return candidate.endpoints[0], "only_one"
    tier: Sequence[Endpoint]
    tier, is_even = candidate.tiers()[0]
    if favoured := favoured and [endpoint for endpoint in favoured if endpoint.state.spec.weight]:
        if len(favoured) == 1:
            return favoured[0], "predicted"
        tier, is_even = (
            (favoured, is_even) if len(tier) == len(candidate.endpoints) else tiers_of(favoured)[0]
        )
    if len(tier) == 1:
        return tier[0], "priority"

    weigh: Weigh = _weight
    # An algorithm that favours endpoints has allowed for slow start itself.
    if context.now_s < candidate.state.warm_from_s and not favoured:
        weigh, is_even = partial(_weight_in_slow_start, context.now_s), False
    loads = placement_loads(tier, context)
    if context.affinity_key is not None or not is_even:
        preferred, rule = _preference(tier, context, weigh)
        if preferred is not None and not _is_overloaded(preferred, tier, loads, weigh):
            return preferred, rule
    if favoured:
        return tier[0], "predicted"
    by_weight: Sequence[float] = (
        loads if is_even else [load / weigh(each) for each, load in zip(tier, loads, strict=True)]
    )
    if by_weight.count(lightest := min(by_weight)) == 1:
        return tier[by_weight.index(lightest)], "least_busy"
    return _quickest([each for n, each in enumerate(tier) if by_weight[n] == lightest], context)


def _quickest(idle: list[Endpoint], context: RoutingContext) -> tuple[Endpoint, str]:
    """One of several endpoints that are equally busy."""
    ttfts_ms: list[Any] = [endpoint.state.latency[OWN_TTFT, 50] for endpoint in idle]
    if None not in ttfts_ms and max(ttfts_ms) > (bound_ms := min(ttfts_ms) * _LATENCY_BAND):
        idle = [endpoint for n, endpoint in enumerate(idle) if ttfts_ms[n] <= bound_ms]
        if len(idle) == 1:
            return idle[0], "latency"
    return idle[int(context.draw() * len(idle))], "least_busy"


def _preference(
    tier: Sequence[Endpoint], context: RoutingContext, weigh: Weigh
) -> tuple[Endpoint | None, str]:
    if context.affinity_key is not None:
        entry = next((each for each in context.cached_prefixes if each.model == tier[0].target.model), None)
        known = next(
            (endpoint for endpoint in tier if entry and endpoint.target.deployment == entry.deployment), None
        )
        if entry and known and entry.cached_tokens is not None:
            return known, "affinity"
        return _rendezvous(
            [endpoint for endpoint in tier if endpoint is not known], context.affinity_key, weigh
        ), "hash"
    if any(weigh(endpoint) != weigh(tier[0]) for endpoint in tier):
        return _rendezvous(tier, str(context.draw()), weigh), "weight"
    return None, ""


def _rendezvous(endpoints: Sequence[Endpoint], key: str, weigh: Weigh) -> Endpoint:
    """Weighted rendezvous hashing: every worker gives a key the same endpoint, in proportion to weight."""
    return max(
        endpoints, key=lambda endpoint: -weigh(endpoint) / log(unit_hash(f"{key}:{endpoint.state.label}"))
    )


def _is_overloaded(endpoint: Endpoint, tier: Sequence[Endpoint], loads: Sequence[int], weigh: Weigh) -> bool:
    share = weigh(endpoint) / sum(map(weigh, tier))
    load = next(load for each, load in zip(tier, loads, strict=True) if each is endpoint)
    return load >= ceil(_OVERLOAD_RATIO * share * (sum(loads) + 1)) + _OVERLOAD_SLACK


def _weight(endpoint: Endpoint) -> float:
    return endpoint.state.spec.weight or 1.0


def _weight_in_slow_start(now_s: float, endpoint: Endpoint) -> float:
    return _weight(endpoint) * endpoint.state.slow_start(now_s)


def _by_load_and_weight(endpoint: Endpoint) -> tuple[float, float]:
    return endpoint.state.inflight / _weight(endpoint), -_weight(endpoint)


def _by_preference(candidate: LiveCandidate) -> list[Endpoint]:
    ordered: list[Endpoint] = []
    for endpoints, is_even in candidate.tiers():
        if is_even and len(endpoints) == 2:  # the usual tier, which is quicker without `sorted`
            first, second = endpoints
            ordered += (second, first) if second.state.inflight < first.state.inflight else endpoints
        else:
            ordered += sorted(endpoints, key=_by_load_and_weight)
    return ordered


def fallback_chain(
    winner: LiveCandidate, chosen: Endpoint, others: Sequence[LiveCandidate]
) -> list[Fallback]:
    """The winner's other deployments, then the other candidates in order. One place is always kept for those."""
    chain = []
    if len(winner.endpoints) > 1:
        for endpoint in _by_preference(winner):
            if endpoint is not chosen:
                chain.append(endpoint.as_same_model)
        del chain[MAX_FALLBACKS - (len(others) > 1) :]
    for candidate in others:
        if candidate.state is not winner.state and len(candidate.endpoints) == 1:
            chain.append(candidate.endpoints[0].as_other_model)
        elif candidate is not winner:
            for endpoint in _by_preference(candidate):
                chain.append(
                    endpoint.as_same_model if candidate.state is winner.state else endpoint.as_other_model
                )
        if len(chain) >= MAX_FALLBACKS:
            return chain[:MAX_FALLBACKS]
    return chain
