"""Stage 7: the deployment of the chosen model, and the fallback chain."""

from collections.abc import Sequence
from math import ceil, log
from typing import cast

from selector.decision import Fallback
from selector.query import Option, Query, Seat, unit_hash

MAX_FALLBACKS = 5
# A preferred deployment stands until it holds this much more than its share of the calls in flight.
_OVERLOAD_RATIO = 1.25
_OVERLOAD_SLACK = 2
# Latencies this close count as equal, so that noise does not take all the traffic to one place.
_LATENCY_BAND = 1.25


def place(option: Option, query: Query, favoured: Sequence[Seat] = ()) -> tuple[Seat, str]:
    """The seat, and the rule that chose it. An algorithm's `favoured` seats stand in for load and latency."""
    if len(option.seats) == 1:
        return option.seats[0], "only_one"
    seats = [seat for seat in favoured if seat.state.spec.weight] or option.seats
    top = max(map(_tier, seats))
    tier = [seat for seat in seats if _tier(seat) == top]
    if len(tier) == 1:
        return tier[0], "priority" if len(seats) > 1 else "predicted"

    preferred, rule = _preference(tier, query)
    if preferred is not None and not _is_overloaded(preferred, tier):
        return preferred, rule
    if seats is not option.seats:
        return tier[0], "predicted"
    lightest = min(map(_load, tier))
    idle = [seat for seat in tier if _load(seat) == lightest]
    if len(idle) == 1:
        return idle[0], "least_busy"
    if all(seat.state.latency.is_measured("ttft") for seat in idle):
        ttfts_ms = [cast(float, seat.state.latency["ttft", 50]) for seat in idle]
        idle = [seat for seat, ms in zip(idle, ttfts_ms, strict=True) if ms <= min(ttfts_ms) * _LATENCY_BAND]
        if len(idle) == 1:
            return idle[0], "latency"
    return idle[int(query.draw() * len(idle))], "least_busy"


def _preference(tier: Sequence[Seat], query: Query) -> tuple[Seat | None, str]:
    if query.affinity_key is not None:
        entry = next((each for each in query.warmth if each.model == tier[0].target.model), None)
        known = next((seat for seat in tier if entry and seat.target.deployment == entry.deployment), None)
        if entry and known and entry.cached_tokens is not None:
            return known, "affinity"
        return _rendezvous([seat for seat in tier if seat is not known], query.affinity_key), "hash"
    if any(_weight(seat) != _weight(tier[0]) for seat in tier):
        return _rendezvous(tier, str(query.draw())), "weight"
    return None, ""


def _rendezvous(seats: Sequence[Seat], key: str) -> Seat:
    """Weighted rendezvous hashing: every worker gives a key the same seat, in proportion to weight."""
    return max(seats, key=lambda seat: -_weight(seat) / log(unit_hash(f"{key}:{seat.state.label}")))


def _is_overloaded(seat: Seat, tier: Sequence[Seat]) -> bool:
    share = _weight(seat) / sum(map(_weight, tier))
    total = sum(each.state.inflight for each in tier)
    return seat.state.inflight >= ceil(_OVERLOAD_RATIO * share * (total + 1)) + _OVERLOAD_SLACK


def _tier(seat: Seat) -> tuple[bool, int]:
    """A deployment of weight 0 is drained: it serves only when no other can."""
    return seat.state.spec.weight > 0, seat.state.spec.priority


def _weight(seat: Seat) -> float:
    return seat.state.spec.weight or 1.0


def _load(seat: Seat) -> float:
    return seat.state.inflight / _weight(seat)


def _by_preference(seats: Sequence[Seat]) -> Sequence[Seat]:
    return sorted(seats, key=lambda seat: (_tier(seat), -_load(seat), _weight(seat)), reverse=True)


def fallback_chain(winner: Option, chosen: Seat, others: Sequence[Option]) -> list[Fallback]:
    """The winner's other deployments, then the other options in order. The last place is theirs."""
    chain = []
    if len(winner.seats) > 1:
        siblings = [seat.as_same_model for seat in _by_preference(winner.seats) if seat is not chosen]
        chain = siblings[: MAX_FALLBACKS - (len(others) > 1)]
    for option in others:
        if option is not winner:
            for seat in option.seats if len(option.seats) == 1 else _by_preference(option.seats):
                chain.append(seat.as_same_model if option.state is winner.state else seat.as_other_model)
                if len(chain) >= MAX_FALLBACKS:
                    return chain
    return chain
