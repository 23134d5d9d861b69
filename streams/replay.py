"""Runs a file of events through the engine, with event time as the clock."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from selector import Completion, Decision, Engine, InvalidEvent, Policy, Request, Started
from selector.shadow import Comparison, Shadow
from streams.traffic.recording import Entry


@dataclass
class Replay:
    engine: Engine
    # Told of each report after the engine has applied it.
    on_report: Callable[[Completion | Started, int], None] | None = None

    def decisions(self, entries: Iterable[Entry]) -> Iterator[tuple[Entry, Decision]]:
        engine = self.engine
        for entry in entries:
            event, place = entry
            if isinstance(event, InvalidEvent):
                yield (
                    entry,
                    engine.refuse(
                        event.request_id or "", place.clock or 0.0, "invalid", event.cause, str(event)
                    ),
                )
                continue
            # A recording says what the worker's clock read. Any other file has only the events' own times.
            now_s = place.clock or event.time or 0.0
            if isinstance(event, Request):
                yield entry, engine.route(event, now_s, partition=place.partition)
            else:
                engine.observe(event, now_s, partition=place.partition)
                if self.on_report:
                    self.on_report(event, place.partition)


def compare(engine: Engine, other: Policy, entries: Iterable[Entry]) -> Iterator[dict[str, Any]]:
    """Each decision that the other policy would change, and then a summary."""
    shadow, comparison = Shadow(engine, other), Comparison(engine.policy, other)
    for (event, place), before in Replay(engine, shadow.observe).decisions(entries):
        if not isinstance(event, Request) or event.preview:
            continue
        if change := comparison.add(before, shadow.route(event, before, place.partition)):
            yield change
    yield comparison.summary()
