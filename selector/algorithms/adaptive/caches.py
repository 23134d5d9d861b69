"""What choosing a deployment costs beyond this request's own wait: cached tokens given up, and room taken."""

from collections.abc import Sequence
from math import exp, inf

from selector.algorithms.adaptive.estimator import Forecasts
from selector.algorithms.adaptive.prefill import prefill_work
from selector.algorithms.adaptive.rows import Probe, Row
from selector.algorithms.adaptive.speed import prompt_size
from selector.algorithms.context import Endpoint, RoutingContext

# In multiples of the prompt's prefill time. Reading tokens again also delays the calls behind, and evicts others'.
# A copy of a shared prefix pays off with every later request, while a conversation that moves gains nothing.
_SHARED_MISS, _CONVERSATION_MISS = 2.0, 3.0
_FULLER = 4.0
# Beyond this many conversations a deployment, chance evens them out, and their count matters less and less.
_FEW_CONVERSATIONS = 6
# In targets, for a call that surely fails. It goes with the square of the risk, so a slight doubt costs no cache hit.
_FAILURE_COST = 20.0
_PROBE_COST = 0.02  # in targets, the most that a probe may give up
# The deployment that the caches prefer is passed over only for one with a lead of one of these kinds.
_FEWER_CALLS, _LESS_WORK, _SMALLER_BATCH_TOKENS = 4, 2.0, 50_000
_LEAST_SAMPLES, _TIMES_QUICKER = 10, 4.0


def order_by_cache(
    rows: list[Row],
    values: list[float],
    bar: float,
    probe: Probe | None,
    target_s: float,
    context: RoutingContext,
) -> tuple[list[Row], Probe | None]:
    """The rows in order, and the probe if it may stay.

    Endpoints of equal value stand together, as safe as the safest. Among them the least total cost comes first.
    """
    by_deployment, now_s = context.estimator(Forecasts).by_deployment, context.now_s
    size, work = prompt_size(context.input_tokens), prefill_work(context.input_tokens, 0)
    endpoints, failures, safest, whole_s = [], [], dict[float, float](), inf
    for risk, _, _, position, endpoint in rows:
        forecast = by_deployment[endpoint.state.label]
        endpoints.append(endpoint)
        failures.append(forecast.failure_risk(now_s))
        if forecast.speed.samples and (its_s := forecast.base_s(size, work, 0.0)) < whole_s:
            whole_s = its_s
        if risk < safest.get(value := values[position], inf):
            safest[value] = risk
    whole_s = target_s / 4 if whole_s == inf else whole_s
    # The effect of length may not have been learnt yet, so the prefill is taken to grow in proportion to it.
    costs = _cache_costs(endpoints, whole_s * (1 - exp(-size)), context)
    failure_s, places = _FAILURE_COST * max(target_s, whole_s), range(len(rows))
    waits = [rows[n][1] + failure_s * failures[n] ** 2 for n in places]
    least_cost_s, its_wait_s, best = min([(costs[n], waits[n], n) for n in places])
    ranks = []
    for n in places:
        cost_s, total_s, value = costs[n], costs[n] + waits[n], values[rows[n][3]]
        would_win = cost_s > least_cost_s and total_s < least_cost_s + its_wait_s
        if would_win and not _is_plainly_quicker(endpoints[n], endpoints[best], context):
            total_s = cost_s + its_wait_s
        ranks.append((-1 - value if safest[value] <= bar else safest[value], total_s, n))
    ranks.sort()
    # An operator's priority goes before the caches, as long as that deployment is likely to be in time.
    first = ranks[0][2]
    for _, _, n in ranks:
        spec, chosen = endpoints[n].state.spec, endpoints[first].state.spec
        is_above = (spec.weight > 0, spec.priority) > (chosen.weight > 0, chosen.priority)
        if is_above and rows[n][3] == rows[first][3] and rows[n][0] <= bar:
            first = n
    if probe:
        # It waits for a request that loses little by going there. If all share a prefix, each loses something.
        allowed_s = 0.0 if context.match(endpoints[first]).continues else _PROBE_COST * target_s
        if costs[next(n for n in places if endpoints[n] is probe[1])] > costs[first] + allowed_s:
            probe = None
    return [rows[first], *[rows[n] for _, _, n in ranks if n != first]], probe


def _is_plainly_quicker(other: Endpoint, preferred: Endpoint, context: RoutingContext) -> bool:
    """A forecast from a few calls can be wrong by more than a short prompt's prefill, so it takes more to move one."""
    now_s, by_deployment = context.now_s, context.estimator(Forecasts).by_deployment
    theirs, ours = by_deployment[other.state.label], by_deployment[preferred.state.label]
    calls = [each.state.inflight + (each.state.other_calls(now_s) or 0) for each in (preferred, other)]
    if calls[0] - calls[1] >= _FEWER_CALLS or other.target.model != preferred.target.model:
        return True
    if ours.prefill.backlog(now_s) - theirs.prefill.backlog(now_s) >= _LESS_WORK or ours.is_in_trouble(now_s):
        return True
    if min(ours.speed.samples, theirs.speed.samples) < _LEAST_SAMPLES:
        return False
    if (
        not context.match(preferred).continues
        or ours.batch_tokens - theirs.batch_tokens >= _SMALLER_BATCH_TOKENS
    ):
        return True
    size = ours.speed.usual_size
    return ours.speed.base_s(size) > _TIMES_QUICKER * theirs.speed.base_s(size)


def _cache_costs(endpoints: Sequence[Endpoint], prefill_s: float, context: RoutingContext) -> list[float]:
    """In seconds, to be added to each endpoint's predicted TTFT."""
    matches = list(map(context.match, endpoints))
    most = max([match.tokens for match in matches])
    token_s = prefill_s / (context.input_tokens or 1)
    for each in matches:
        if each.continues and 2 * each.tokens >= most:
            return [_CONVERSATION_MISS * token_s * (most - match.tokens) for match in matches]
    # Room matters only as far as conversations come back for what they left.
    room_s = _FULLER * prefill_s * min(1.0, 2 * context.tables.prefixes.reuse)
    return [
        _SHARED_MISS * token_s * (most - match.tokens) + room_s * fuller
        for match, fuller in zip(matches, _fullness(endpoints, context), strict=True)
    ]


def _fullness(endpoints: Sequence[Endpoint], context: RoutingContext) -> list[float]:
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
    means = {model: sum(each) / len(each) + 1 for model, each in by_model.items()}
    scales = {
        model: (min(by_model[model]), mean * max(1.0, mean / _FEW_CONVERSATIONS) ** 2)
        for model, mean in means.items()
    }
    return [
        (load - scales[endpoint.target.model][0]) / scales[endpoint.target.model][1]
        for endpoint, load in zip(endpoints, loads, strict=True)
    ]
