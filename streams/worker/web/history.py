"""Recent decision counts and latencies, so that the page has something to draw when it opens."""

import asyncio
import time
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any

from streams.worker.service import Worker

INTERVAL_S = 1.0
_FROZEN_S = 3.0  # a longer wait for the next tick means that the process did not run
# Each span of time that the page can show, and the seconds between its points.
STEPS_S = {300: 1, 3600: 10, 43200: 120}
Point = dict[str, Any]


@dataclass
class _Span:
    points: deque[Point]
    # What has been counted since the last point.
    ticks: int = 0
    picks: Counter[str] = field(default_factory=Counter)
    without_model: Counter[str] = field(default_factory=Counter)
    refusals: Counter[str] = field(default_factory=Counter)  # by reason
    was_ready: bool = True


class History:
    """Owns the points of each span. A point's counts are those of the `seconds` before its `time`."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._spans = {span_s: _Span(deque(maxlen=span_s // step_s)) for span_s, step_s in STEPS_S.items()}
        self._started_s = self._recorded_s = time.time()
        self._decisions: Counter[tuple[str, str, str, str]] = Counter()
        self._rejections: deque[Counter[tuple[str, str]]] = deque([Counter()], maxlen=10)

    def points(self, span_s: int, after_s: float = 0.0) -> list[Point]:
        return [point for point in self._spans[span_s].points if point["time"] > after_s]

    def recent_rejections(self) -> Counter[tuple[str, str]]:
        """By candidate and reason, over about ten seconds."""
        return self._worker.counters.rejections - self._rejections[0]

    async def run(self) -> None:
        while True:
            await asyncio.sleep(INTERVAL_S)
            self.record(time.time())

    def record(self, now_s: float) -> None:
        counters, tables = self._worker.counters, self._worker.engine.tables
        picks, without_model, refusals = Counter[str](), Counter[str](), Counter[str]()
        for (_, model, status, reason), count in (counters.decisions - self._decisions).items():
            if model:
                picks[model] += count
            elif kind := {"selected": "fixed", "running": "job"}.get(status):
                without_model[kind] += count
            else:
                without_model["refused"] += count
                refusals[reason] += count
        self._decisions = counters.decisions.copy()
        self._rejections.append(counters.rejections.copy())
        views = {name: tables.latency.view(name) for name in tables.models}
        latencies = {
            f"p{p}_ms": {
                name: round(ms) for name, view in views.items() if (ms := view["ttft", p]) is not None
            }
            for p in (50, 95)
        }
        is_ready = self._worker.ready and now_s - self._recorded_s < _FROZEN_S
        self._recorded_s = now_s
        for span_s, span in self._spans.items():
            span.picks += picks
            span.without_model += without_model
            span.refusals += refusals
            span.was_ready &= is_ready
            span.ticks += 1
            if span.ticks < STEPS_S[span_s]:
                continue
            seconds = now_s - (span.points[-1]["time"] if span.points else self._started_s)
            counts = {"picks": span.picks, "without_model": span.without_model, "refusals": span.refusals}
            span.points.append(
                {"time": now_s, "seconds": seconds, "ready": span.was_ready, **counts, **latencies}
            )
            self._spans[span_s] = _Span(span.points)
