"""The values behind a decision, for a request that asks to see them."""

from selector.algorithms.context import LiveCandidate, RoutingContext
from selector.model.decision import Factors
from selector.policy import Route


def factors_of(candidate: LiveCandidate, route: Route, context: RoutingContext) -> Factors:
    latency, ranker = candidate.latency, route.ranker
    samples, newest_s = max(latency.samples("ttft"), latency.samples("tpot"))
    factors: Factors = {"samples": samples, "inflight": candidate.state.inflight}
    states = [endpoint.state for endpoint in candidate.endpoints]
    if readings := [
        each.queue for each in states if each.queue and each.other_calls(context.now_s) is not None
    ]:
        factors["other_calls"] = sum(reading.other_calls for reading in readings)
        factors["other_calls_age_ms"] = round((context.now_s - min(each.at_s for each in readings)) * 1000)
    if candidate.quality is not None:
        factors["quality"] = candidate.quality
    if (ttft_ms := latency["ttft", ranker.ttft_percentile]) is not None:
        factors["ttft_ms"] = round(ttft_ms, 6)
    if (tpot_ms := latency["tpot", ranker.tpot_percentile]) is not None:
        factors["tpot_ms"] = round(tpot_ms, 6)
    if (total_ms := latency["total", ranker.ttft_percentile]) is not None:
        factors["total_ms"] = round(total_ms, 6)
    if samples:
        factors["age_ms"] = round((context.now_s - newest_s) * 1000)
    if (cost := context.cost(candidate)) is not None:
        factors["cost"] = cost
    if (health := candidate.health(context.now_s)) < 1:
        factors["health"] = health
    if (cached_tokens := context.cached_tokens(candidate)) is not None:
        factors["cached_tokens"] = cached_tokens
    return factors
