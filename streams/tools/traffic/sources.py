"""What a load test sends: requests at their own times, each with the outcome to report for it."""

from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from selector import Completion, InvalidEvent, Request
from selector.analysis.simulation.servers import Arrival
from selector.model.events import REQUESTS
from streams.kafka.cluster import Cluster
from streams.kafka.log_reader import LogReader, partitions_of
from streams.tools.traffic.record import Cursor, by_time
from streams.tools.traffic.recording import Entry
from streams.tools.traffic.table import BadLines
from streams.wire.admissions import admission_of
from streams.wire.envelopes import event_of
from streams.wire.job_headers import resumed

# How many requests further on a recorded completion is still looked for.
_LOOK_AHEAD = 20_000
# The new decision says who is called, and the test says when and where to answer.
_RENEWED = {"type", "request_id", "time", "reply_to"}
_CHOSEN = {"model", "deployment", "reasoning_effort", "lora_name", "attempt"}


@dataclass(slots=True)
class Planned:
    at_s: float
    request: dict[str, Any]
    output_tokens: int | None = None
    completion: dict[str, Any] | None = None


def _planned(request: Request, at_s: float) -> Planned:
    return Planned(at_s, request.model_dump(exclude_none=True, exclude=_RENEWED), request.max_output_tokens)


def from_trace(arrivals: Iterable[Arrival]) -> Iterator[Planned]:
    for arrival in arrivals:
        request: dict[str, Any] = {
            "input_tokens": arrival.input_tokens,
            "max_output_tokens": arrival.output_tokens,
        }
        if arrival.prefix_key:
            request["prefix_key"] = arrival.prefix_key
        if prefix_hashes := arrival.prefix_hashes():
            request["prefix_hashes"] = prefix_hashes
        yield Planned(arrival.at_s, request, arrival.output_tokens)


def from_events(entries: Iterable[Entry]) -> Iterator[Planned]:
    held: deque[tuple[str, Planned]] = deque()
    by_id: dict[str, Planned] = {}
    at_s = 0.0
    for event, *_ in entries:
        if isinstance(event, Request):
            at_s = max(at_s, event.time or 0.0)
            by_id[event.request_id] = planned = _planned(event, at_s)
            held.append((event.request_id, planned))
        elif isinstance(event, Completion) and not event.attempt and event.request_id in by_id:
            by_id[event.request_id].completion = event.model_dump(
                exclude_none=True, exclude=_RENEWED | _CHOSEN
            )
        while held and (held[0][1].completion is not None or len(held) > _LOOK_AHEAD):
            request_id, planned = held.popleft()
            by_id.pop(request_id, None)
            yield planned
    yield from (planned for _, planned in held)


async def from_topic(
    cluster: Cluster, topic: str, since_s: float | None, until_s: float | None, bad: BadLines
) -> AsyncIterator[Planned]:
    places = await partitions_of(cluster, topic)
    async with cluster.consumer(fetch_max_wait_ms=5) as consumer:
        reader = LogReader(consumer)
        offsets = await reader.between(places, since_s, until_s)
        async for record in by_time([Cursor(reader, place, offsets[place]) for place in places]):
            if resumed(record) or admission_of(record):
                continue  # a runner's own copy of a request
            try:
                request = event_of(record, REQUESTS, Request)
            except InvalidEvent as fault:
                bad.add(record.offset, f"(partition {record.partition}) {fault}")
            else:
                yield _planned(request, record.timestamp / 1000)


async def lazily(planned: Iterable[Planned]) -> AsyncIterator[Planned]:
    for each in planned:
        yield each
