"""Between stages 5 and 6: Thompson sampling over reported outcomes may overrule the algorithm's choice.

The constants are vLLM Semantic Router's, so that its configs behave alike here.
"""

from collections.abc import Sequence
from random import Random
from typing import cast

from selector.algorithms.base import Ranking
from selector.algorithms.context import LiveCandidate, RoutingContext
from selector.model.decision import AdaptationReport, Decision
from selector.model.specs import Adaptation
from selector.pipeline import protection
from selector.policy import Route
from selector.tables.outcomes import OutcomeCounts, OutcomeTable

_PRIOR_WEIGHT = 2
_FAILED_WEIGHT = 0.10
_OVERPROVISIONED_WEIGHT = 0.03
_NO_OUTCOMES = OutcomeCounts()


def adapt(
    route: Route, settings: Adaptation, ranking: Ranking, context: RoutingContext, decision: Decision
) -> Ranking:
    """The ranking that session protection and the fallback chain go by."""
    base = ranking.order[0]
    # Outcomes are by model, so its best ranked candidate stands for it. A later `order` never serves by choice.
    pool: dict[str, LiveCandidate] = {}
    for candidate in ranking.order:
        if candidate.spec.order == base.spec.order:
            pool.setdefault(candidate.spec.model.name, candidate)
    if len(pool) < 2:
        return ranking
    rows = cast(OutcomeTable, context.tables.outcomes).rows
    known = {model: rows.get((route.recipe, route.name or "", model)) for model in pool}
    is_sampled = settings.mode == "apply" and _may_draw(route, context)
    draw = Random(f"adaptation:{context.seed}:{context.request.request_id}") if is_sampled else None
    shares = _price_shares(list(pool.values()))
    penalties = {model: settings.price_weight * share for model, share in zip(pool, shares, strict=True)}
    scores = {
        model: _score(known[model] or _NO_OUTCOMES, settings.priors.get(model, 0.5), draw) - penalties[model]
        for model in pool
    }

    own, best = base.spec.model.name, max(scores, key=scores.__getitem__)
    untried = [model for model in pool if known[model] is None]
    if is_sampled and untried:
        proposed, reason = max(untried, key=scores.__getitem__), "untried"
    elif scores[best] - scores[own] > settings.margin + max(0.0, penalties[best] - penalties[own]):
        proposed, reason = best, "higher_score"
    else:
        proposed, reason = own, "base_best" if best == own else "lead_too_small"
    winner = pool[proposed]
    report: AdaptationReport = {
        "mode": settings.mode,
        "base": base.label,
        "proposed": winner.label,
        "reason": reason,
        "sampled": is_sampled,
        "scores": {pool[model].label: round(score, 4) for model, score in scores.items()},
        "outcomes": {pool[model].label: row._asdict() for model, row in known.items() if row and any(row)},
    }
    decision["adaptation"] = report
    if settings.mode == "observe":
        return ranking
    if winner is not base:
        why = "is untried on this route" if reason == "untried" else "scores higher by its outcomes"
        decision["reason"], decision["message"] = (
            "adapted",
            f"{winner.label} {why}; {base.label} ranked first.",
        )
    order = [winner, *(each for each in ranking.order if each is not winner)]
    merits = {each.label: scores.get(each.spec.model.name, 0.0) for each in order}
    return Ranking(order, ranking.scores, decision["reason"], decision["message"], merits=merits)


def _may_draw(route: Route, context: RoutingContext) -> bool:
    """A session that protection has a reason to keep is not explored with."""
    if route.protection is None or context.session_key is None:
        return True
    return protection.leaves_free(route.protection, context)


def _score(counts: OutcomeCounts, prior: float, draw: Random | None) -> float:
    """Without a draw, it starts from the mean of the distribution."""
    if counts.good_fit or counts.underpowered:
        prior = 0.5
    alpha = 1 + _PRIOR_WEIGHT * prior + counts.good_fit
    beta = 1 + _PRIOR_WEIGHT * (1 - prior) + counts.underpowered
    quality = draw.betavariate(alpha, beta) if draw else alpha / (alpha + beta)
    faults = _FAILED_WEIGHT * counts.failed + _OVERPROVISIONED_WEIGHT * counts.overprovisioned
    return quality - faults / (sum(counts) + 1)


def _price_shares(pool: Sequence[LiveCandidate]) -> list[float]:
    """Each one's input rate plus output rate, as a share of the highest. An unknown price counts as the highest."""
    rates = [
        None
        if each.price.prompt is None or each.price.completion is None
        else each.price.prompt + each.price.completion
        for each in pool
    ]
    highest = max(rate or 0.0 for rate in rates)
    return [1.0 if rate is None else rate / (highest or 1.0) for rate in rates]
