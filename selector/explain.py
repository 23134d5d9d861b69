"""How a decision writes candidates and the evidence about them."""

from selector.decision import Choice, Factors, Quality
from selector.policy import Candidate, Route, Target
from selector.query import Option, Query, Seat
from selector.tables.deployments import DeploymentState
from selector.tables.state import Tables


def bind(candidate: Candidate, route: Route, tables: Tables) -> Option:
    """Join a candidate to its tables, and prepare all that decisions will say about it."""
    model, evidence = candidate.model, candidate.evidence
    state = tables.models[model.name]
    return Option(
        candidate,
        tuple(_seat(candidate, deployment) for deployment in state.deployments.values()),
        state,
        tables.latency.view(model.name, effort=candidate.effort, lora=candidate.lora),
        _quality(candidate, route),
        candidate.label,
        evidence.score if evidence else None,
        model.price,
    )


def _seat(candidate: Candidate, state: DeploymentState) -> Seat:
    name, spec = candidate.model.name, state.spec
    choice: Choice = {"model": name, "deployment": spec.name, "provider_model_id": spec.provider_model_id}
    if candidate.effort is not None:
        choice["reasoning_effort"] = candidate.effort
    if candidate.use_reasoning:
        choice["use_reasoning"] = True
    if candidate.lora is not None:
        choice["lora_name"] = candidate.lora
    target = Target(name, spec.name, candidate.effort, candidate.lora)
    return Seat(state, target, choice, {**choice, "model_change": False}, {**choice, "model_change": True})


def _quality(candidate: Candidate, route: Route) -> Quality:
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
    if (health := health_of(option, query.now_s)) < 1:
        factors["health"] = health
    if (cached_tokens := query.cached_tokens(option)) is not None:
        factors["cached_tokens"] = cached_tokens
    return factors


def health_of(option: Option, now_s: float) -> float:
    """The recent share of calls that did not fail, on the option's best deployment."""
    return 1 - min(seat.state.health.error_rate(now_s) for seat in option.seats)
