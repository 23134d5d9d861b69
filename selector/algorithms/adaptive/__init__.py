"""`adaptive`: of the candidates likely to answer in time, the best value; else the least risky."""

from collections.abc import Sequence
from math import inf
from typing import Annotated, Any, cast

from pydantic import Field

from selector.algorithms.adaptive.estimator import Forecasts
from selector.algorithms.adaptive.speed import prompt_size
from selector.algorithms.base import BaseRanker, Ranking
from selector.config.section import Fraction, NonNegative, Section
from selector.decision import Prediction
from selector.query import Option, Query, Seat

# Each call in flight makes a deployment look this much slower, so that near equals share a burst.
_CROWDING = 0.02
# A loser is measured again after between these times: the likelier a probe is to miss, the later.
_PROBE_S = (10.0, 80.0)
_PROBE_S_PER_RISK = 300.0
_MAX_POOLS = 32  # of one route
_Target = Annotated[float, Field(ge=1, le=3_600_000)]
# risk, latency to rank by, predicted TTFT, position in the pool, seat
Row = tuple[float, float, float | None, int, Seat]


class AdaptiveSettings(Section):
    ttft_target_ms: _Target = 2000.0
    tpot_target_ms: _Target | None = None
    risk_tolerance: Fraction = 0.01
    quality_weight: NonNegative = 1.0
    cost_weight: NonNegative = 1.0


class Adaptive(BaseRanker[AdaptiveSettings]):
    settings_model = AdaptiveSettings
    default_probe_rate = 0.04
    estimator_kind = Forecasts

    def __init__(self, settings: AdaptiveSettings) -> None:
        super().__init__(settings)
        self._target = f"{settings.ttft_target_ms:g} ms"
        self._by_quality: dict[tuple[Option, ...], list[float]] = {}  # by pool, its part of the values

    def rank(self, pool: Sequence[Option], query: Query) -> Ranking:
        forecasts = cast(Forecasts, query.estimators[Forecasts.__name__])
        rows, least_risk, stalest = self._predict(pool, query, forecasts)
        values = self._values(pool, query)
        bar, top = least_risk + self.settings.risk_tolerance, values.index(max(values))
        # The likely by value and then by latency; after them the rest, by risk.
        rows.sort(key=lambda row: (-1 - values[row[3]], row[1]) if row[0] <= bar else (row[0], row[1]))
        first = rows[0]
        best: dict[int, Row] = {}
        order, scores, favoured = [], {}, []
        for row in rows:
            risk, _, _, position, seat = row
            if position not in best:
                best[position], option = row, pool[position]
                order.append(option)
                scores[option.label] = 0.5 + values[position] / 2 if risk <= bar else (1 - risk) / 2
            if position == first[3] and risk <= bar:
                favoured.append(seat)
        reason, message = self._explain(pool, best, values, top, bar)
        ranking = Ranking(order, scores, reason, message)
        ranking.favoured = favoured
        ranking.probe = None if stalest is None or stalest[1] is first[4] else stalest
        if ranking.probe is None and values[first[3]] < values[top]:
            ranking.probe = self._stretch(pool, best[top], bar, query, forecasts)
        ranking.plans_probes = True
        ranking.predictions = predictions = {}
        for row in best.values() if query.request.explain or query.request.preview else (first,):
            predictions[pool[row[3]].label] = _prediction(row, forecasts)
        return ranking

    def _predict(
        self, pool: Sequence[Option], query: Query, forecasts: Forecasts
    ) -> tuple[list[Row], float, tuple[Option, Seat] | None]:
        """A row for each seat, the least risk of any, and the seat that has waited longest for a probe."""
        target_s, tpot_target_ms, now_s = (
            self.settings.ttft_target_ms / 1000,
            self.settings.tpot_target_ms,
            query.now_s,
        )
        size, rows, stalest, latest_s = prompt_size(query.input_tokens), [], None, 0.0
        least_risk = inf
        for position, option in enumerate(pool):
            for seat in option.seats:
                state = seat.state
                forecast = forecasts.by_deployment[state.label]
                ahead = forecast.ahead(state.inflight) if forecast.lost else state.inflight
                ttft_s, risk = forecast.predict(size, ahead, target_s, now_s)
                if tpot_target_ms:
                    risk += (1 - risk) * forecast.tpot_risk(tpot_target_ms)
                latency_s = (ttft_s or target_s / 4) * (1 + _CROWDING * ahead)
                rows.append((risk, latency_s, ttft_s, position, seat))
                if risk < least_risk:
                    least_risk = risk
                if (idle_s := now_s - forecast.sent_s) > _PROBE_S[0] or forecast.promising:
                    late_s = (
                        inf
                        if forecast.promising
                        else idle_s - min(_PROBE_S[1], _PROBE_S[0] + _PROBE_S_PER_RISK * risk)
                    )
                    # A probe into a queue that we know of would teach nothing.
                    if late_s > latest_s and ahead < forecast.slots.points[3] and state.spec.weight:
                        stalest, latest_s = (option, seat), late_s
        return rows, least_risk, stalest

    def _stretch(
        self, pool: Sequence[Option], row: Row, bar: float, query: Query, forecasts: Forecasts
    ) -> tuple[Option, Seat] | None:
        """A probe for a better value that lost only because it has never been tried with this many calls."""
        _, _, _, position, seat = row
        forecast, target_s = forecasts.by_deployment[seat.state.label], self.settings.ttft_target_ms / 1000
        if not 0 < forecast.ahead(seat.state.inflight) < forecast.slots.points[4]:
            return None
        _, idle_risk = forecast.predict(prompt_size(query.input_tokens), 0, target_s, query.now_s)
        return (pool[position], seat) if idle_risk <= bar else None

    def _values(self, pool: Sequence[Option], query: Query) -> list[float]:
        """Quality and cost as one number in 0..1. A factor that is unknown for any candidate is left out."""
        if (values := self._by_quality.get(key := tuple(pool))) is None:
            if len(self._by_quality) >= _MAX_POOLS:
                self._by_quality.clear()
            qualities = [option.quality for option in pool]
            worst, slope = self._line(qualities, self.settings.quality_weight, 1)
            values = [((quality or 0.0) - worst) * slope for quality in qualities]
            self._by_quality[key] = values
        costs = query.costs(pool)
        worst, slope = self._line(costs, self.settings.cost_weight, -1)
        totals = []
        for i, cost in enumerate(costs):
            totals.append(((values[i] + ((cost or 0.0) - worst) * slope) * 1e9 + 0.5) // 1 / 1e9)
        return totals

    def _line(self, column: list[Any], weight: float, sign: int) -> tuple[float, float]:
        """The worst value, and what each unit away from it is worth."""
        if not weight or None in column:
            return 0.0, 0.0
        known = sorted(column)  # quicker than min and max
        worst, best = (known[0], known[-1]) if sign > 0 else (known[-1], known[0])
        share = weight / (self.settings.quality_weight + self.settings.cost_weight)
        return worst, share / (best - worst) if best != worst else 0.0

    def _explain(
        self, pool: Sequence[Option], best: dict[int, Row], values: list[float], top: int, bar: float
    ) -> tuple[str, str]:
        risk, _, ttft_s, position, seat = next(iter(best.values()))
        label, target = pool[position].label, self._target
        if ttft_s is None:
            return (
                "unmeasured",
                f"adaptive has not yet measured {seat.state.label}, and nothing else is a safer choice.",
            )
        if risk > 0.2:
            return (
                "least_risk",
                f"No candidate is safe to start within {target}; {label} has the best chance.",
            )
        if values[top] > values[position]:
            passed_over = f"{pool[top].label} is better value but has a {best[top][0]:.0%} risk"
            return (
                "likely_in_time",
                f"{label} is likely to start within {target}; {passed_over} of a miss or a failure.",
            )
        has_rival = values.count(values[position]) > 1 and any(
            i != position and values[i] == values[position] and row[0] <= bar for i, row in best.items()
        )
        merit = "is predicted to be the quickest" if has_rival else "is the best value"
        return "likely_in_time", f"{label} {merit} of the candidates likely to start within {target}."


def _prediction(row: Row, forecasts: Forecasts) -> Prediction:
    risk, _, ttft_s, _, seat = row
    prediction: Prediction = {"deployment": seat.state.spec.name, "risk": (risk * 1e4 + 0.5) // 1 / 1e4}
    if ttft_s is not None:
        prediction["ttft_ms"] = int(ttft_s * 1000 + 0.5)
    points = forecasts.by_deployment[seat.state.label].slots.points
    if points[-1] <= 1.5 * points[2]:
        prediction["slots"] = int(points[4])
    return prediction
