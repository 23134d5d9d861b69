"""Reads files of events: hand-written JSON Lines, and the recordings that `selector record` writes."""

import logging
from collections.abc import Iterator
from itertools import chain
from typing import IO, Annotated, Any, NamedTuple

from pydantic import AliasPath, BaseModel, Field, ValidationError

from selector import InvalidEvent, Request, parse_event
from selector.model.events import MAX_EVENT_BYTES, Event, Time
from selector.model.jobs import JobOutput
from selector.model.json_text import mend_surrogates, read_json
from selector.model.parsing import Envelope
from streams.errors import BadInput
from streams.tools.traffic.table import BadLines

log = logging.getLogger(__name__)

RECORDING_VERSION = 1
_MAX_HELD_BYTES = 4 * 2**20


class Place(BaseModel):
    """A recorded event's `recorded` field."""

    partition: Annotated[int, Field(ge=0)] = 0
    clock: Time | None = None
    # For a request that the worker could not read or would not take: its cause and message.
    refused: tuple[str, str] | None = None
    # For a request that waited for a job.
    found: JobOutput | None = None


class _Recorded(Envelope):
    recorded: Place = Place()


class _Header(BaseModel):
    version: int
    seed: int = 0
    prompts: bool = True


class Author(BaseModel):
    """The worker that gave a recorded decision."""

    run: str = Field(validation_alias=AliasPath("source", "run"))
    worker: str = Field(validation_alias=AliasPath("telemetry", "worker"))
    partitions: frozenset[int] = Field(
        validation_alias=AliasPath("telemetry", "partitions"), min_length=1, max_length=10_000, fail_fast=True
    )


class Entry(NamedTuple):
    event: Event | InvalidEvent  # the latter only for a request whose id is readable
    place: Place
    author: Author | None = None  # of the next decision, who was also the one to read this event
    live: dict[str, Any] | None = None  # for a request, the decision that it was given


class EventFile:
    def __init__(self, file: IO[bytes], source: str) -> None:
        self.bad = BadLines(source)
        self.header: _Header | None = None
        self._lines = _lines(file, self.bad)
        first = next(self._lines, None)
        if first and first[1].startswith("["):
            raise BadInput(f"{source} is a JSON array. Write one event on each line, as `jq -c '.[]'` does.")
        if first and kind_of(first[1]) == "recording":
            try:
                self.header = _Header.model_validate_json(first[1])
            except ValidationError:
                raise BadInput(f"{source}:{first[0]}: the recording's header has no version.") from None
            if self.header.version > RECORDING_VERSION:
                problem = f"is a recording of version {self.header.version}, and this release reads up to {RECORDING_VERSION}"
                raise BadInput(f"{source} {problem}.")
        elif first:
            self._lines = chain([first], self._lines)
        else:
            log.warning("%s holds no events.", source)

    def lines(self) -> Iterator[tuple[int, str]]:
        """The lines after the header, unparsed, each with its number."""
        return self._lines

    def __iter__(self) -> Iterator[Entry]:
        """A recorded decision follows the events that its worker read, so those are held until it comes."""
        held: list[Entry] = []
        held_bytes = 0
        for entry, line in self._entries():
            if entry is None:
                yield from _with_decision(held, line)
            else:
                held.append(entry)
                held_bytes += len(line)
                # Only an event that a worker applied has a clock, but a repeated request can lie between two that do.
                is_between = len(held) > 1 and isinstance(entry.event, Request)
                if (entry.place.clock is not None or is_between) and held_bytes < _MAX_HELD_BYTES:
                    continue
                yield from held
            held, held_bytes = [], 0
        yield from held

    def _entries(self) -> Iterator[tuple[Entry | None, str]]:
        """Each line with its event, or with None if it is a decision."""
        nowhere = Place()
        for number, line in self._lines:
            try:
                recorded = _Recorded.model_validate_json(line) if self.header else None
            except ValidationError:
                recorded = None  # `parse_event` says what is wrong with the line
            if recorded and recorded.type == "decision":
                yield None, line
                continue
            place = recorded.recorded if recorded else nowhere
            try:
                event = parse_event(line.encode())  # its size limit is in bytes
            except InvalidEvent as fault:
                if fault.kind not in ("decision", "recording"):
                    self.bad.add(number, fault)
                if fault.request_id is not None and fault.kind == "request":
                    yield Entry(fault, place), line
            else:
                if self.header and recorded is None:
                    self.bad.add(number, "recorded: should hold a partition and a clock.")
                    continue
                yield Entry(InvalidEvent(*place.refused, recorded) if place.refused else event, place), line


def _with_decision(entries: list[Entry], line: str) -> Iterator[Entry]:
    try:
        decision = read_json(line)
        author = Author.model_validate(decision)
    except ValueError:
        yield from entries
        return
    is_whole = {"status", "reason", "policy_version"} <= decision.keys()
    for entry in entries:
        is_its_request = (
            is_whole and entry is entries[-1] and entry.event.request_id == decision.get("request_id")
        )
        yield Entry(entry.event, entry.place, author, decision if is_its_request else None)


def kind_of(line: bytes | str) -> object:
    try:
        return read_json(line).get("type")
    except (ValueError, AttributeError):
        return None


def _lines(file: IO[bytes], bad: BadLines) -> Iterator[tuple[int, str]]:
    """Lines that hold something. Of an endless one only enough is kept to refuse it."""
    limit, number = 16 * MAX_EVENT_BYTES + 1, 0
    while line := file.readline(limit):
        number += 1
        rest = line
        while len(rest) == limit and not rest.endswith(b"\n"):
            rest = file.readline(limit)
        try:
            if text := mend_surrogates(line).decode("utf-8-sig").strip():
                yield number, text
        except UnicodeDecodeError:
            bad.add(number, "not UTF-8 text")
