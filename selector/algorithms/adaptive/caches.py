"""What choosing a deployment costs beyond this request's own wait: cached tokens given up, and room taken."""

from collections.abc import Sequence

from selector.algorithms.context import Endpoint, RoutingContext
from selector.tables.prefixes import Match

# In multiples of the prompt's prefill time. Reading tokens again also delays the calls behind, and evicts others'.
# A copy of a shared prefix pays off with every later request, while a conversation that moves gains nothing.
_SHARED_MISS, _CONVERSATION_MISS = 0.5, 3.0
_FULLER = 4.0


def cache_costs(
    endpoints: Sequence[Endpoint], matches: Sequence[Match], prefill_s: float, context: RoutingContext
) -> list[float]:
    """In seconds, to be added to each endpoint's predicted TTFT."""
    most = max([match.tokens for match in matches])
    token_s = prefill_s / (context.input_tokens or 1)
    if any(match.continues and 2 * match.tokens >= most for match in matches):
        return [_CONVERSATION_MISS * token_s * (most - match.tokens) for match in matches]
    # Room matters only as far as conversations come back for what they left.
    room_s = _FULLER * prefill_s * min(1.0, 2 * context.tables.prefixes.reuse)
    return [
        _SHARED_MISS * token_s * (most - match.tokens) + room_s * fuller
        for match, fuller in zip(matches, fullness(endpoints, context), strict=True)
    ]


def fullness(endpoints: Sequence[Endpoint], context: RoutingContext) -> list[float]:
    """How many more conversations each holds for its size than its model's emptiest, as a share of the mean.

    Conversations are counted, and not their tokens, because a young one will grow.
    """
    caches, since_s = context.tables.prefixes.caches, context.now_s - context.tables.feed.settings.affinity_s
    known = [caches.get(endpoint.state.label) for endpoint in endpoints]
    largest = max([cache.retention.least_tokens for cache in known if cache], default=0.0)
    heaviest = max([endpoint.state.spec.weight for endpoint in endpoints]) or 1.0
    loads, by_model = [], dict[str, list[float]]()
    for endpoint, cache in zip(endpoints, known, strict=True):
        load = 0.0
        if cache:
            size = endpoint.state.spec.weight / heaviest or 1.0
            # Only a cache that is proved smaller counts so, or chance would unbalance equal replicas.
            if 0 < cache.retention.most_tokens < largest:
                size *= max(0.1, cache.retention.most_tokens / largest)
            load = cache.count_conversations(since_s) / size
        loads.append(load)
        by_model.setdefault(endpoint.target.model, []).append(load)
    scales = {model: (min(each), sum(each) / len(each) + 1) for model, each in by_model.items()}
    return [
        (load - scales[endpoint.target.model][0]) / scales[endpoint.target.model][1]
        for endpoint, load in zip(endpoints, loads, strict=True)
    ]
