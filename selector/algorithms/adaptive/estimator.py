"""Keeps a forecast for every deployment, and tells each of its calls, the overdue ones too."""

import heapq
from collections import OrderedDict, defaultdict
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, TypeAdapter

from selector.algorithms.adaptive.forecast import Call, Forecast
from selector.algorithms.adaptive.slots import SLOTS
from selector.events import Completion, Status
from selector.tables.deployments import DeploymentState
from selector.tables.health import FAILURES, THROTTLES
from selector.tables.leases import Lease

MAX_WATCHED_CALLS = 50_000
# A call is given up for lost when it is overdue by this many times its allowance, and by at least this long.
_LOST_AFTER = (3.0, 20.0)
_OVERDUE, _LOST, _EXPIRED = range(3)
_Log = Annotated[float, Field(ge=-50, le=50)]
_Positive = Annotated[float, Field(gt=0, le=1e12)]


class _Learnt(BaseModel):
    """The slow-moving part of a forecast. Incidents are learnt again within seconds."""

    samples: _Positive
    level: _Log
    slope: Annotated[float, Field(ge=0, le=2)]
    usual_size: _Log
    spread: _Positive
    size_variation: Annotated[float, Field(ge=0, le=1e12)]
    residuals: list[_Log]
    hold_s: _Positive | None
    slots: list[_Positive] = Field(min_length=len(SLOTS), max_length=len(SLOTS))


_SPEED_FIELDS = ("samples", "level", "slope", "usual_size", "spread", "size_variation")


class Forecasts:
    def __init__(self) -> None:
        # The policy bounds it: only its deployments have a state, and so a label.
        self.by_deployment: defaultdict[str, Forecast] = defaultdict(Forecast)
        self._calls: OrderedDict[str, tuple[Forecast, Call]] = OrderedDict()
        self._lost: set[str] = set()
        # (time, lease key, what the call is from then on, when it was sent)
        self._due: list[tuple[float, str, int, float]] = []
        self._lease_s = 0.0

    def picked(self, key: str, lease: Lease, deployment: DeploymentState) -> None:
        forecast = self.by_deployment[deployment.label]
        ahead = forecast.ahead(deployment.inflight - 1)
        call, due_s = forecast.begin(ahead, lease.input_tokens, lease.output_tokens, lease.opened_s)
        self._calls[key], self._lease_s = (forecast, call), deployment.feed.settings.lease_s
        if len(self._calls) > MAX_WATCHED_CALLS:
            self.forget(next(iter(self._calls)))
        if len(self._due) < MAX_WATCHED_CALLS:
            heapq.heappush(self._due, (due_s, key, _OVERDUE, call.sent_s))

    def observe(
        self, key: str, event: Completion, status: Status, deployment: DeploymentState, at_s: float
    ) -> None:
        forecast = self.by_deployment[deployment.label]
        watched, call = self._calls.get(key, (None, None))
        self.forget(key)
        if call is None or watched is not forecast:
            sent_s = at_s - (event.duration_ms or event.ttft_ms or 0.0) / 1000
            call = forecast.describe(forecast.ahead(deployment.inflight), event.input_tokens or 0, 0, sent_s)
        if status == "ok":
            forecast.succeeded(key, call, event, at_s)
        elif status in FAILURES or status in THROTTLES:
            forecast.failed(key, call, status == "rate_limited", at_s)

    def forget(self, key: str) -> None:
        if (watched := self._calls.pop(key, None)) is not None and key in self._lost:
            self._lost.remove(key)
            watched[0].lost -= 1

    def advance(self, now_s: float) -> None:
        while self._due and self._due[0][0] <= now_s:
            at_s, key, stage, sent_s = heapq.heappop(self._due)
            if (watched := self._calls.get(key)) is None or watched[1].sent_s != sent_s:
                continue
            forecast, call = watched
            expires_s = sent_s + self._lease_s
            if stage == _OVERDUE:
                forecast.surprise(key, call, "overdue")
                lost_s = at_s + max(_LOST_AFTER[0] * (at_s - sent_s), _LOST_AFTER[1])
                heapq.heappush(self._due, (min(lost_s, expires_s), key, _LOST, sent_s))
            elif stage == _LOST and key not in self._lost:
                self._lost.add(key)
                forecast.lost += 1
                heapq.heappush(self._due, (expires_s, key, _EXPIRED, sent_s))
            else:
                self.forget(key)

    def snapshot(self) -> dict[str, Any]:
        return {
            label: {
                **{name: getattr(forecast.speed, name) for name in _SPEED_FIELDS},
                "residuals": list(forecast.speed.residuals.in_order),
                "hold_s": forecast.hold_s,
                "slots": forecast.slots.usual.tolist(),
            }
            for label, forecast in self.by_deployment.items()
            if forecast.speed.samples
        }

    def restore(self, data: dict[str, Any]) -> None:
        for label, learnt in TypeAdapter(dict[str, _Learnt]).validate_python(data).items():
            forecast = self.by_deployment[label]
            if forecast.speed.samples:
                continue
            for name in _SPEED_FIELDS:
                setattr(forecast.speed, name, getattr(learnt, name))
            for residual in learnt.residuals:
                forecast.speed.residuals.add(residual)
            forecast.hold_s = learnt.hold_s
            forecast.slots.adopt(np.array(learnt.slots))
