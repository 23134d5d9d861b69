"""Runs a file of events through the engine, with event time as the clock."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from selector import Decision, InvalidEvent, Policy, Request
from selector.analysis.comparison import Comparison
from selector.analysis.recorded_signals import lacking, translated
from selector.analysis.shadow import CHOICE
from selector.model.content import request_text
from selector.model.jobs import JobOutput, NeedsJob
from selector.model.resources import Resources
from selector.pipeline.signal_jobs import SignalsWanted, compute_signals
from selector.signals.library import READ_CONTENT
from streams.tools.replayed_workers import ReplayedWorker, ReplayedWorkers
from streams.tools.traffic.recording import Entry, EventFile, Place

log = logging.getLogger(__name__)

_NO_EMBEDDINGS = (
    "This recording has no embeddings, so the routes that need them fall back. Record with --prompts."
)
# A recording without prompts does not show whether its requests ever had them.
_IF_LEFT_OUT = (
    "If your callers put prompts in their requests, record with --prompts."
    " The gateway does not, so for its traffic replay a file of sample prompts."
)
_IF_WITHHELD = "Replay a file of sample prompts instead."
_KNEW_MORE = (
    "The workers knew more than the recording holds: calls from before its start, what queue_metrics or dns"
    " told them, or the exact order of events in a rebalance."
)
_CAVEATS = {
    "lacking": "{:,} decisions may be wrong: they needed a prompt or signals that this recording lacks. "
    + _IF_LEFT_OUT,
    "withheld": (
        "{:,} requests needed a prompt that was never in Kafka, because a gateway or another caller kept it. "
        + _IF_WITHHELD
    ),
    "foreign_signals": "{:,} requests carry the signals of another policy than --config, whose rules may have been different.",
    "fleet": "{:,} requests were decided in fleet scope. Replay gives each worker only its own knowledge.",
    "differs": "{:,} decisions differ from those that were given live under this policy. " + _KNEW_MORE,
    "other_reason": "{:,} decisions make the live choice, but for another reason. " + _KNEW_MORE,
}
_HIDDEN = JobOutput()


class Replay:
    """Owns one run's engines, and the counts of what it could not reproduce. With `other`, each has a shadow."""

    def __init__(
        self,
        events: EventFile,
        policy: Policy,
        seed: int,
        resources: Resources | None = None,
        other: Policy | None = None,
    ) -> None:
        self._events, self._policy, self._other, self._resources = events, policy, other, resources
        self._workers = ReplayedWorkers(policy, seed, other)
        self._was_recorded_with_prompts = events.header is not None and events.header.prompts
        self._caveats: Counter[str] = Counter()

    def caveats(self) -> list[str]:
        return [text.format(self._caveats[name]) for name, text in _CAVEATS.items() if self._caveats[name]]

    def missing_prompts_advice(self) -> str:
        if self._was_recorded_with_prompts:
            return f"Those prompts were never in Kafka. {_IF_WITHHELD}"
        return _IF_LEFT_OUT

    def decisions(self) -> Iterator[Decision]:
        return (decision for _, _, decision in self._run())

    def changes(self) -> Iterator[dict[str, Any]]:
        """Each decision that the other policy would change, and then a summary."""
        assert self._other is not None
        comparison = Comparison(self._policy, self._other)
        for (engine, shadow), entry, before in self._run():
            request = entry.event
            if shadow is None or not isinstance(request, Request) or request.preview:
                continue
            if shadow.engine.was_answered(request.request_id, engine.tables.now_s):
                continue  # a repeat is no new call
            if lacks_prompt := self._lacks_prompt(request):
                request = translated(request, self._policy, self._other, entry.live)
            after = self._finish(partial(shadow.route, request, before), self._other, request, entry.place)
            if lacks_prompt and (needed := lacking(before, entry.live) + lacking(after, entry.live)):
                comparison.add_unjudged(needed)
                if self._was_recorded_with_prompts and not lacking(before, entry.live):
                    self._caveats["withheld"] += 1  # `_check` has counted the others
            elif change := comparison.add(before, after):
                yield change
        yield comparison.summary() | {"caveats": self.caveats()}

    def _run(self) -> Iterator[tuple[ReplayedWorker, Entry, Decision]]:
        has_warned = False
        for entry in self._events:
            event, place, worker = entry.event, entry.place, self._workers.of(entry)
            engine = worker.engine
            if isinstance(event, InvalidEvent):
                yield (
                    worker,
                    entry,
                    engine.refuse(
                        event.request_id or "", place.clock or 0.0, "invalid", event.cause, str(event)
                    ),
                )
                continue
            # A recording says what the worker's clock read. Any other file has only the events' own times.
            now_s = place.clock or event.time or 0.0
            if not isinstance(event, Request):
                engine.observe(event, now_s, partition=place.partition)
                if worker.shadow:
                    worker.shadow.observe(event, place.partition)
                continue
            decision = self._finish(partial(engine.route, event, now_s), engine.policy, event, place)
            if not has_warned and place.found == _HIDDEN and decision["reason"] == "selector_unavailable":
                has_warned = True
                log.warning(_NO_EMBEDDINGS)
            self._check(decision, event, entry.live)
            yield worker, entry, decision

    def _lacks_prompt(self, request: Request) -> bool:
        """Whether a prompt was read live that is not in the recording. A gateway sends only what it took from one."""
        if self._was_recorded_with_prompts:
            return request.input_estimate is not None and request_text(request) is None
        return self._events.header is not None

    def _check(self, decision: Decision, request: Request, live: dict[str, Any] | None) -> None:
        if self._lacks_prompt(request) and lacking(decision, live):
            self._caveats["withheld" if self._was_recorded_with_prompts else "lacking"] += 1
        elif live is None:
            return
        elif live["policy_version"] != self._policy.version:
            has_signals = any(key.partition(":")[0] in READ_CONTENT for key in request.signals or ())
            self._caveats["foreign_signals"] += self._lacks_prompt(request) and has_signals
        elif live["telemetry"].get("scope") == "fleet":
            self._caveats["fleet"] += 1
        elif any(live.get(key) != decision.get(key) for key in CHOICE):
            self._caveats["differs"] += 1
        elif any(live.get(key) != decision.get(key) for key in ("reason", "deployment_reason")):
            self._caveats["other_reason"] += 1

    def _finish(
        self, route: Callable[..., Decision], policy: Policy, request: Request, place: Place
    ) -> Decision:
        """Signals and embeddings are computed on the spot. No LLM is called, so a helper's choice is the recorded one or none."""
        found = place.found
        while True:
            can_wait = self._resources is not None and (found is None or found.has_only_signals)
            try:
                return route(partition=place.partition, job_output=found, can_wait=can_wait)
            except NeedsJob as waiting:
                found = self._compute(policy, request, waiting).after(found)

    def _compute(self, policy: Policy, request: Request, waiting: NeedsJob) -> JobOutput:
        if waiting.step == "signals":
            return compute_signals(
                policy, [SignalsWanted(request, waiting.recipe, waiting.kinds, waiting.guard_kinds)]
            )[0]
        if self._resources and (
            encoder := policy.recipes[waiting.recipe].routes[waiting.route].ranker.encoder
        ):
            (row,) = self._resources.encoder(encoder).encode([request_text(request) or ""])
            return JobOutput(embedding=row.tolist())
        return JobOutput(failure="selector_unavailable")
