"""The values behind a decision, for a request that asks to see them."""

from selector.decision import Factors
from selector.policy import Route
from selector.query import Option, Query


def factors_of(option: Option, route: Route, query: Query) -> Factors:
    latency, ranker = option.latency, route.ranker
    samples, newest_s = max(latency.samples("ttft"), latency.samples("tpot"))
    factors: Factors = {"samples": samples, "inflight": option.state.inflight}
    if option.quality is not None:
        factors["quality"] = option.quality
    if (ttft_ms := latency["ttft", ranker.ttft_percentile]) is not None:
        factors["ttft_ms"] = round(ttft_ms, 6)
    if (tpot_ms := latency["tpot", ranker.tpot_percentile]) is not None:
        factors["tpot_ms"] = round(tpot_ms, 6)
    if (total_ms := latency["total", ranker.ttft_percentile]) is not None:
        factors["total_ms"] = round(total_ms, 6)
    if samples:
        factors["age_ms"] = round((query.now_s - newest_s) * 1000)
    if (cost := query.cost(option)) is not None:
        factors["cost"] = cost
    if (health := option.health(query.now_s)) < 1:
        factors["health"] = health
    if (cached_tokens := query.cached_tokens(option)) is not None:
        factors["cached_tokens"] = cached_tokens
    return factors
