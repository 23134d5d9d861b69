"""Stage 7: the deployment of the chosen model, and the fallback chain."""

from collections.abc import Callable, Sequence
from functools import partial
from math import ceil, log
from typing import cast

from selector.algorithms.context import Endpoint, LiveCandidate, RoutingContext, unit_hash
from selector.algorithms.load import placement_loads
from selector.model.decision import Fallback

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
    endpoints = [endpoint for endpoint in favoured if endpoint.state.spec.weight] or candidate.endpoints
    top = max(map(_tier, endpoints))
    tier = [endpoint for endpoint in endpoints if _tier(endpoint) == top]
    if len(tier) == 1:
        return tier[0], "priority" if len(endpoints) > 1 else "predicted"

    weigh: Weigh = _weight
    # An algorithm that favours endpoints has allowed for slow start itself.
    if context.now_s < candidate.state.warm_from_s and endpoints is candidate.endpoints:
        weigh = partial(_weight_in_slow_start, context.now_s)
    preferred, rule = _preference(tier, context, weigh)
    loads = placement_loads(tier, context)
    if preferred is not None and not _is_overloaded(preferred, tier, loads, weigh):
        return preferred, rule
    if endpoints is not candidate.endpoints:
        return tier[0], "predicted"
    by_weight = [load / weigh(endpoint) for endpoint, load in zip(tier, loads, strict=True)]
    lightest = min(by_weight)
    idle = [endpoint for endpoint, load in zip(tier, by_weight, strict=True) if load == lightest]
    if len(idle) == 1:
        return idle[0], "least_busy"
    if all(endpoint.state.latency.is_measured("ttft") for endpoint in idle):
        ttfts_ms = [cast(float, endpoint.state.latency["ttft", 50]) for endpoint in idle]
        idle = [
            endpoint
            for endpoint, ms in zip(idle, ttfts_ms, strict=True)
            if ms <= min(ttfts_ms) * _LATENCY_BAND
        ]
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


def _tier(endpoint: Endpoint) -> tuple[bool, int]:
    """A deployment of weight 0 is drained: it serves only when no other can."""
    return endpoint.state.spec.weight > 0, endpoint.state.spec.priority


def _weight(endpoint: Endpoint) -> float:
    return endpoint.state.spec.weight or 1.0


def _weight_in_slow_start(now_s: float, endpoint: Endpoint) -> float:
    return _weight(endpoint) * endpoint.state.slow_start(now_s)


def _load(endpoint: Endpoint) -> float:
    return endpoint.state.inflight / _weight(endpoint)


def _by_preference(endpoints: Sequence[Endpoint]) -> Sequence[Endpoint]:
    return sorted(
        endpoints, key=lambda endpoint: (_tier(endpoint), -_load(endpoint), _weight(endpoint)), reverse=True
    )


def fallback_chain(
    winner: LiveCandidate, chosen: Endpoint, others: Sequence[LiveCandidate]
) -> list[Fallback]:
    """The winner's other deployments, then the other candidates in order. One place is always kept for those."""
    chain = []
    if len(winner.endpoints) > 1:
        siblings = [
            endpoint.as_same_model for endpoint in _by_preference(winner.endpoints) if endpoint is not chosen
        ]
        chain = siblings[: MAX_FALLBACKS - (len(others) > 1)]
    for candidate in others:
        if candidate is not winner:
            for endpoint in (
                candidate.endpoints if len(candidate.endpoints) == 1 else _by_preference(candidate.endpoints)
            ):
                chain.append(
                    endpoint.as_same_model if candidate.state is winner.state else endpoint.as_other_model
                )
                if len(chain) >= MAX_FALLBACKS:
                    return chain
    return chain
