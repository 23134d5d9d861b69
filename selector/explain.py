"""The evidence that a decision carries."""

from selector.decision import Factors, Quality
from selector.policy import Candidate, Route
from selector.query import Option, Query


def quality_of(candidate: Candidate, route: Route) -> Quality:
    evidence = candidate.evidence
    if evidence is None:
        source = route.ranker.quality
        return {"available": False, "index": source.index} if source else {"available": False}
    quality: Quality = {
        "available": True,
        "index": evidence.index,
        "score": evidence.score,
        "coverage": evidence.coverage,
    }
    if evidence.effort is not None:
        quality["reasoning_effort"] = evidence.effort
    return quality


def factors_of(option: Option, route: Route, query: Query) -> Factors:
    latency = option.latency
    samples, newest_s = max(latency.samples("ttft"), latency.samples("tpot"))
    factors: Factors = {"samples": samples, "inflight": option.state.inflight}
    if option.quality is not None:
        factors["quality"] = option.quality
    if (ttft_ms := latency["ttft", route.ranker.ttft_percentile]) is not None:
        factors["ttft_ms"] = round(ttft_ms, 6)
    if (tpot_ms := latency["tpot", route.ranker.tpot_percentile]) is not None:
        factors["tpot_ms"] = round(tpot_ms, 6)
    if samples:
        factors["age_ms"] = round((query.now_s - newest_s) * 1000)
    if (cost := query.cost(option)) is not None:
        factors["cost"] = cost
    return factors
