"""Runs a file of events through the engine, with event time as the clock."""

import logging
from collections.abc import Iterable, Iterator

from selector import Decision, Engine, InvalidEvent, Request, parse_event

log = logging.getLogger(__name__)


class Replay:
    def __init__(self, engine: Engine, source: str) -> None:
        self._engine = engine
        self._source = source
        self.bad_lines = 0

    def decisions(self, lines: Iterable[bytes]) -> Iterator[Decision]:
        engine = self._engine
        for number, line in enumerate(lines, 1):
            if not (line := line.removeprefix(b"\xef\xbb\xbf").strip()):
                continue
            try:
                event = parse_event(line)
            except InvalidEvent as fault:
                self.bad_lines += 1
                log.error("%s:%d: %s", self._source, number, fault)
                if fault.request_id is not None and fault.kind == "request":
                    yield engine.refuse(fault.request_id, 0.0, "invalid", fault.cause, str(fault))
                continue
            if isinstance(event, Request):
                yield engine.route(event, event.time or 0.0)
            else:
                engine.observe(event, event.time or 0.0)
