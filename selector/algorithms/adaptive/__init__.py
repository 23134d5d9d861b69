"""`adaptive`: of the candidates likely to answer in time, the best value; else the least risky."""

from collections.abc import Sequence
from math import inf
from typing import Annotated, Any

from pydantic import Field

from selector.algorithms.adaptive.caches import order_by_cache
from selector.algorithms.adaptive.estimator import Forecasts
from selector.algorithms.adaptive.prefill import prefill_work
from selector.algorithms.adaptive.rows import Probe, Row
from selector.algorithms.adaptive.speed import prompt_size
from selector.algorithms.base import MAX_RANKED_POOLS, BaseRanker, Ranking
from selector.algorithms.context import Endpoint, LiveCandidate, RoutingContext
from selector.algorithms.load import endpoint_loads, other_loads
from selector.model.decision import Prediction
from selector.schema.section import Fraction, NonNegative, Section

# Each call in flight makes a deployment look this much slower, so that near equals share a burst.
_CROWDING = 0.02
# A loser is measured again after between these times: the likelier a probe is to miss, the later.
_PROBE_S = (10.0, 80.0)
_PROBE_S_PER_RISK = 300.0
_Target = Annotated[float, Field(ge=1, le=3_600_000)]


class AdaptiveSettings(Section):
    ttft_target_ms: _Target = 2000.0
    """A call that takes longer than this to give its first token counts as a miss."""
    tpot_target_ms: _Target | None = None
    """A call that takes longer than this for each further token also counts as a miss."""
    risk_tolerance: Fraction = 0.01
    """Deployments whose risk of a miss or a failure is within this of the safest one count as safe. The best
    value among them wins."""
    quality_weight: NonNegative = 1.0
    """This says how much quality counts in a candidate's value."""
    cost_weight: NonNegative = 1.0
    """This says how much a low cost counts in a candidate's value."""


class Adaptive(BaseRanker[AdaptiveSettings]):
    """Owns only a cache. What it learns is in its estimator, `Forecasts`."""

    settings_model = AdaptiveSettings
    default_probe_rate = 0.04
    estimator_kind = Forecasts
    plans_probes = True
    learns_slots = True
    follows_prefixes = True
    compares_telemetry = True

    def __init__(self, settings: AdaptiveSettings) -> None:
        super().__init__(settings)
        self._target = f"{settings.ttft_target_ms:g} ms"
        self._by_quality: dict[
            tuple[LiveCandidate, ...], list[float]
        ] = {}  # by pool, the quality term of each value

    def rank(self, pool: Sequence[LiveCandidate], context: RoutingContext) -> Ranking:
        forecasts = context.estimator(Forecasts)
        rows, least_risk, probe = self._predict(pool, context, forecasts)
        if context.now_s < context.tables.feed.unserved_until_s:
            rows = _crowded_by_failures(rows, context)
        values = self._values(pool, context)
        bar, top = least_risk + self.settings.risk_tolerance, values.index(max(values))

        def preference(row: Row) -> tuple[float, float]:
            """Those likely to be in time come first, by value. The rest follow by risk. Latency breaks ties."""
            risk, latency_s, _, position, _ = row
            return -1 - values[position] if risk <= bar else risk, latency_s

        if context.prompt and len(rows) > 1:
            rows, probe = order_by_cache(
                rows, values, bar, probe, self.settings.ttft_target_ms / 1000, context
            )
        else:
            rows.sort(key=preference)
        _, _, _, winner, first_endpoint = rows[0]
        best: dict[int, Row] = {}
        order, scores, favoured = [], {}, []
        for row in rows:
            risk, _, _, position, endpoint = row
            if position not in best:
                best[position], candidate = row, pool[position]
                order.append(candidate)
                scores[candidate.label] = 0.5 + values[position] / 2 if risk <= bar else (1 - risk) / 2
            if position == winner and risk <= bar:
                favoured.append(endpoint)
        reason, message = self._explain(pool, best, values, top, bar)
        if probe is not None and probe[1] is first_endpoint:
            probe = None
        if probe is None and values[winner] < values[top]:
            probe = self._concurrency_probe(pool, best[top], bar, context, forecasts)
        predictions = {}
        for position in best if context.is_explained else (winner,):
            predictions[pool[position].label] = _prediction(best[position], forecasts, context)
        probes = () if probe is None else (probe[0].limited_to(probe[1:]),)
        ranking = Ranking(order, scores, reason, message, {"predictions": predictions}, probes, favoured)
        if context.prompt:
            ranking.favoured, held = [first_endpoint], context.match(first_endpoint).tokens
            if any(context.match(endpoint).tokens < held / 2 for endpoint in pool[winner].endpoints):
                ranking.favoured_by = "prefix_cache"
        return ranking

    def _predict(
        self, pool: Sequence[LiveCandidate], context: RoutingContext, forecasts: Forecasts
    ) -> tuple[list[Row], float, Probe | None]:
        """A row for each endpoint, the least risk of any, and the endpoint that has waited longest for a probe."""
        target_s, tpot_target_ms, now_s = (
            self.settings.ttft_target_ms / 1000,
            self.settings.tpot_target_ms,
            context.now_s,
        )
        size, rows, stalest, latest_s = prompt_size(context.input_tokens), [], None, 0.0
        least_risk, is_unreported, work = inf, forecasts.is_unreported, prefill_work(context.input_tokens, 0)
        others = None
        if now_s < context.tables.feed.queues_known_until_s:
            everywhere = [each for candidate in pool for each in candidate.endpoints]
            others = dict(zip(map(id, everywhere), other_loads(everywhere, now_s), strict=True))
        for position, candidate in enumerate(pool):
            endpoints = candidate.endpoints
            if now_s < candidate.state.warm_from_s:
                endpoints = tuple(each for each in endpoints if not _sits_out(each, context)) or endpoints
            batch_s_per_token = forecasts.batch_s_per_token(candidate) if forecasts.has_batches else 0.0
            for endpoint in endpoints:
                state = endpoint.state
                forecast = forecasts.by_deployment[state.label]
                ahead = (
                    0
                    if is_unreported
                    else forecast.ahead(state.inflight)
                    if forecast.lost
                    else state.inflight
                )
                batch_tokens = forecast.batch_tokens if ahead else 0
                if others and (other_calls := others[id(endpoint)]):
                    batch_tokens += other_calls * (batch_tokens + context.input_tokens) // (ahead + 1)
                    ahead += other_calls
                if context.prompt:
                    cached_tokens = context.match(endpoint).tokens
                    size = prompt_size(context.input_tokens - cached_tokens)
                    work = prefill_work(context.input_tokens, cached_tokens)
                ttft_s, risk = forecast.predict(size, work, ahead, target_s, now_s)
                if tpot_target_ms:
                    risk += (1 - risk) * forecast.tpot_risk(tpot_target_ms)
                latency_s = (ttft_s or target_s / 4) * (1 + _CROWDING * ahead)
                latency_s += batch_tokens * batch_s_per_token
                rows.append((risk, latency_s, ttft_s, position, endpoint))
                if risk < least_risk:
                    least_risk = risk
                if (idle_s := now_s - forecast.sent_s) > _PROBE_S[0] or forecast.promising:
                    late_s = (
                        inf
                        if forecast.promising
                        else idle_s - min(_PROBE_S[1], _PROBE_S[0] + _PROBE_S_PER_RISK * risk)
                    )
                    # A probe into a queue that we know of would teach nothing.
                    if late_s > latest_s and ahead < forecast.slots.likely and state.spec.weight:
                        stalest, latest_s = (candidate, endpoint), late_s
        return rows, least_risk, stalest

    def _concurrency_probe(
        self,
        pool: Sequence[LiveCandidate],
        row: Row,
        bar: float,
        context: RoutingContext,
        forecasts: Forecasts,
    ) -> Probe | None:
        """A probe for a better value that lost only because it has never been tried with this many calls."""
        _, _, _, position, endpoint = row
        forecast, target_s = (
            forecasts.by_deployment[endpoint.state.label],
            self.settings.ttft_target_ms / 1000,
        )
        if not 0 < forecast.ahead(endpoint.state.inflight) < forecast.slots.typical:
            return None
        _, idle_risk = forecast.predict(
            prompt_size(context.input_tokens),
            prefill_work(context.input_tokens, 0),
            0,
            target_s,
            context.now_s,
        )
        return (pool[position], endpoint) if idle_risk <= bar else None

    def _values(self, pool: Sequence[LiveCandidate], context: RoutingContext) -> list[float]:
        """Quality and cost as one number in 0..1. A factor that is unknown for any candidate is left out."""
        if (values := self._by_quality.get(key := tuple(pool))) is None:
            if len(self._by_quality) >= MAX_RANKED_POOLS:
                self._by_quality.clear()
            qualities = [candidate.quality for candidate in pool]
            worst, slope = self._linear_scale(qualities, self.settings.quality_weight, 1)
            values = [((quality or 0.0) - worst) * slope for quality in qualities]
            self._by_quality[key] = values
        costs = context.costs(pool)
        worst, slope = self._linear_scale(costs, self.settings.cost_weight, -1)
        totals = []
        for i, cost in enumerate(costs):
            totals.append(((values[i] + ((cost or 0.0) - worst) * slope) * 1e9 + 0.5) // 1 / 1e9)
        return totals

    def _linear_scale(self, column: list[Any], weight: float, sign: int) -> tuple[float, float]:
        """The worst value, and what each unit away from it is worth."""
        if not weight or None in column:
            return 0.0, 0.0
        known = sorted(column)  # quicker than min and max
        worst, best = (known[0], known[-1]) if sign > 0 else (known[-1], known[0])
        share = weight / (self.settings.quality_weight + self.settings.cost_weight)
        return worst, share / (best - worst) if best != worst else 0.0

    def _explain(
        self, pool: Sequence[LiveCandidate], best: dict[int, Row], values: list[float], top: int, bar: float
    ) -> tuple[str, str]:
        risk, _, ttft_s, position, endpoint = next(iter(best.values()))
        label, target = pool[position].label, self._target
        if ttft_s is None:
            return (
                "unmeasured",
                f"adaptive has not yet measured {endpoint.state.label}, and nothing else is a safer choice.",
            )
        if risk > 0.2:
            return (
                "least_risk",
                f"No candidate is safe to start within {target}; {label} has the best chance.",
            )
        if values[top] > values[position]:
            top_risk, *_ = best[top]
            passed_over = f"{pool[top].label} is better value but has a {top_risk:.0%} risk"
            return (
                "likely_in_time",
                f"{label} is likely to start within {target}; {passed_over} of a miss or a failure.",
            )
        has_rival = values.count(values[position]) > 1 and any(
            i != position and values[i] == values[position] and its_risk <= bar
            for i, (its_risk, _, _, _, _) in best.items()
        )
        merit = "is predicted to be the quickest" if has_rival else "is the best value"
        return "likely_in_time", f"{label} {merit} of the candidates likely to start within {target}."


def _sits_out(endpoint: Endpoint, context: RoutingContext) -> bool:
    """A new replica competes for only a share of the requests, but keeps the conversations that it has."""
    weight = endpoint.state.slow_start(context.now_s)
    if weight == 1 or (context.prompt and context.match(endpoint).continues):
        return False
    # An idle replica wins whatever it competes for, so that share is its weight's part of an even split.
    return context.draw() * len(context.tables.models[endpoint.target.model].deployments) > weight


def _crowded_by_failures(rows: list[Row], context: RoutingContext) -> list[Row]:
    """Calls that failed hold no slot, so they add no risk of a queue. They must not win a tie by leaving, though."""
    loads = endpoint_loads([endpoint for *_, endpoint in rows], context)
    return [
        (risk, latency_s * (1 + _CROWDING * (load - endpoint.state.inflight)), ttft_s, position, endpoint)
        for (risk, latency_s, ttft_s, position, endpoint), load in zip(rows, loads, strict=True)
    ]


def _prediction(row: Row, forecasts: Forecasts, context: RoutingContext) -> Prediction:
    risk, _, ttft_s, _, endpoint = row
    prediction: Prediction = {"deployment": endpoint.state.spec.name, "risk": (risk * 1e4 + 0.5) // 1 / 1e4}
    if ttft_s is not None:
        prediction["ttft_ms"] = int(ttft_s * 1000 + 0.5)
    if context.prompt:
        prediction["cached_tokens"] = context.match(endpoint).tokens
    slots = forecasts.by_deployment[endpoint.state.label].slots
    if slots.high <= 1.5 * slots.low:
        prediction["slots"] = int(slots.typical)
    return prediction
