"""Keeps a forecast for every deployment, and tells each of its calls, the overdue ones too."""

import heapq
from collections import OrderedDict, defaultdict
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BaseModel, Field, TypeAdapter

from selector.algorithms.adaptive.forecast import Forecast, SentCall
from selector.algorithms.adaptive.slots import SLOTS
from selector.algorithms.context import LiveCandidate
from selector.model.events import Completion, Status
from selector.model.fail_fast import Entries, Items
from selector.model.failures import FAILURES, THROTTLES
from selector.tables.deployments import DeploymentState
from selector.tables.leases import Lease, LeaseEnd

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
    residuals: Items[_Log]
    hold_s: _Positive | None
    slots: Items[_Positive] = Field(min_length=len(SLOTS), max_length=len(SLOTS))


_SPEED_FIELDS = ("samples", "level", "slope", "usual_size", "spread", "size_variation")


@dataclass(slots=True)
class _Watched:
    forecast: Forecast
    call: SentCall
    lease: Lease
    end: LeaseEnd | None = None  # None while its lease is open
    is_lost: bool = False


def _as_it_was(forecast: Forecast, call: SentCall, input_tokens: int, event: Completion) -> SentCall:
    """With the hit that it really had, so that a surprise miss is not taken for a slow deployment."""
    share = min(1.0, (event.cached_tokens or 0) / (event.input_tokens or input_tokens or 1))
    cached_tokens = int(input_tokens * share)
    return forecast.describe(
        call.ahead, input_tokens, cached_tokens, call.output_budget, call.sent_s, call.backlog
    )


class Forecasts:
    """Owns a forecast for each deployment, and the calls that it still expects to hear of.

    A forecast's `lost` is the number of its watched calls that are marked as lost, and each of those has an open lease.
    """

    checkpoint_key: ClassVar[str] = "Forecasts"

    def __init__(self) -> None:
        # The policy bounds it: only its deployments have a state, and so a label.
        self.by_deployment: defaultdict[str, Forecast] = defaultdict(Forecast)
        self._calls: OrderedDict[str, _Watched] = OrderedDict()
        # (time, lease key, what the call is from then on, when it was sent)
        self._due: list[tuple[float, str, int, float]] = []
        self._lease_s = 0.0
        self._has_heard = False  # until then an overdue call may only have a caller who never reports
        # A call is overdue and none has ever been reported, so open leases say nothing about queues.
        self.is_unreported = False
        self.has_batches = False  # some deployment has been found to read prompts in turn

    def batch_s_per_token(self, candidate: LiveCandidate) -> float:
        """One figure for all of a model's deployments, or errors in their fits would unbalance equal replicas."""
        figures = [
            self.by_deployment[each.state.label].prefill.batch_s_per_token for each in candidate.endpoints
        ]
        return min(filter(None, figures), default=0.0)

    def picked(self, key: str, lease: Lease, deployment: DeploymentState) -> None:
        forecast = self.by_deployment[deployment.label]
        ahead = forecast.ahead(deployment.inflight - 1)
        ahead += deployment.other_calls(lease.opened_s) or 0
        call, due_s = forecast.begin(
            key, ahead, lease.input_tokens, lease.cached_tokens or 0, lease.output_tokens, lease.opened_s
        )
        if not forecast.knows_writing(lease.output_tokens):
            due_s = max(due_s, lease.opened_s + deployment.writing_s(lease.output_tokens))
        self._calls[key], self._lease_s = _Watched(forecast, call, lease), deployment.feed.settings.lease_s
        forecast.batch_tokens += lease.input_tokens
        if len(self._calls) > MAX_WATCHED_CALLS:
            self._forget(next(iter(self._calls)))
        if len(self._due) < MAX_WATCHED_CALLS:
            heapq.heappush(self._due, (due_s, key, _OVERDUE, call.sent_s))

    def observe(
        self, key: str, event: Completion, status: Status, deployment: DeploymentState, at_s: float
    ) -> None:
        forecast = self.by_deployment[deployment.label]
        self._has_heard, self.is_unreported = True, False
        watched = self._forget(key)
        if watched is not None and watched.forecast is forecast:
            call, lease = watched.call, watched.lease
            if lease.cached_tokens is not None and event.cached_tokens is not None:
                call = _as_it_was(forecast, call, lease.input_tokens, event)
        else:
            sent_s = at_s - (event.duration_ms or event.ttft_ms or 0.0) / 1000
            call = forecast.describe(
                forecast.ahead(deployment.inflight), event.input_tokens or 0, 0, 0, sent_s, 0.0
            )
        if status == "ok":
            forecast.succeeded(key, call, event, at_s)
            self.has_batches |= forecast.prefill.explains
        elif status in FAILURES or status in THROTTLES:
            forecast.failed(key, call, status == "rate_limited", at_s)

    def closed(self, key: str, end: LeaseEnd) -> None:
        if end == "dropped":
            self._forget(key)
        elif (watched := self._calls.get(key)) is not None:
            watched.forecast.lost -= watched.is_lost
            watched.end, watched.is_lost = end, False

    def _forget(self, key: str) -> _Watched | None:
        if (watched := self._calls.pop(key, None)) is not None:
            watched.forecast.lost -= watched.is_lost
            watched.forecast.batch_tokens -= watched.lease.input_tokens
        return watched

    def advance(self, now_s: float) -> None:
        while self._due and self._due[0][0] <= now_s:
            at_s, key, stage, sent_s = heapq.heappop(self._due)
            if (watched := self._calls.get(key)) is None or watched.call.sent_s != sent_s:
                continue
            expires_s = sent_s + self._lease_s
            if stage == _EXPIRED or watched.end == "reported":
                self._forget(key)
            elif stage == _OVERDUE:
                if self._has_heard:
                    watched.forecast.surprise(key, watched.call, "overdue")
                else:
                    self.is_unreported = True
                lost_s = at_s + max(_LOST_AFTER[0] * (at_s - sent_s), _LOST_AFTER[1])
                heapq.heappush(self._due, (min(lost_s, expires_s), key, _LOST, sent_s))
            else:
                if watched.end is None and not watched.is_lost:
                    watched.is_lost = True
                    watched.forecast.lost += 1
                heapq.heappush(self._due, (expires_s, key, _EXPIRED, sent_s))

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
        for label, learnt in TypeAdapter(Entries[str, _Learnt]).validate_python(data).items():
            forecast = self.by_deployment[label]
            if forecast.speed.samples:
                continue
            for name in _SPEED_FIELDS:
                setattr(forecast.speed, name, getattr(learnt, name))
            for residual in learnt.residuals:
                forecast.speed.residuals.add(residual)
            forecast.hold_s = learnt.hold_s
            forecast.slots.adopt(np.array(learnt.slots))
