"""Stage 4: the quality floor and the SLOs, and what happens when nothing passes them."""

from collections.abc import Sequence
from math import inf

from selector.algorithms.base import Ranker, Ranking
from selector.policy import Gates
from selector.query import Option, Query
from selector.stages import Refusal, Rejections

LATENCY_REASONS = frozenset({"slo_ttft", "slo_tpot"})


def breaches(gates: Gates, ranker: Ranker, options: Sequence[Option], query: Query) -> Rejections:
    """Equality passes, and so does a ceiling on a value that is unknown."""
    rejected = {}
    for option in options:
        reasons = []
        if gates.max_ttft_ms and (option.latency["ttft", ranker.ttft_percentile] or 0) > gates.max_ttft_ms:
            reasons.append("slo_ttft")
        if gates.max_tpot_ms and (option.latency["tpot", ranker.tpot_percentile] or 0) > gates.max_tpot_ms:
            reasons.append("slo_tpot")
        if gates.max_cost_per_1m and (query.cost_per_1m(option) or 0) > gates.max_cost_per_1m:
            reasons.append("slo_cost")
        if gates.max_inflight and option.state.inflight > gates.max_inflight:
            reasons.append("slo_inflight")
        if gates.min_score is not None and (option.quality is None or option.quality < gates.min_score):
            reasons.append("quality_floor")
        if gates.needs_evidence and option.quality is None:
            reasons.append("quality_evidence")
        if reasons:
            rejected[option.label] = reasons
    return rejected


def last_resort(ranker: Ranker, options: Sequence[Option], query: Query) -> Ranking:
    """Choose among the options that entered this stage. The result has no scores: none were earned."""
    problem = "No candidate meets the quality floor and SLOs"
    if ranker.on_no_candidates == "fail":
        raise Refusal("unavailable", "no_candidates", f"{problem}, and on_no_candidates is fail.")
    winner = options[0]
    if ranker.on_no_candidates == "cheapest":
        winner = min(options, key=lambda option: inf if (cost := query.cost(option)) is None else cost)
    message = f"{problem}, so {winner.label} is taken as the {ranker.on_no_candidates}."
    return Ranking([winner], {}, f"fallback_{ranker.on_no_candidates}", message)
