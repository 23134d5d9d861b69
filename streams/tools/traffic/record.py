"""Writes a stretch of the topics as one file, in the order in which the workers took the records.

Each decision says where its request lay and which completions its worker had applied, so the decisions
lead, and the other two topics are read up to wherever each one points.
"""

import heapq
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from math import inf
from typing import Any

from aiokafka import ConsumerRecord, TopicPartition
from pydantic_core import to_json

from selector import Completion, InvalidEvent, Request
from selector.model.content import continuation_of, needed_capabilities
from selector.model.decision import Refusal
from selector.model.events import REPORTS, REQUESTS
from selector.model.failures import report_fields
from selector.model.prefix_hashes import prefix_hashes
from selector.model.prompt_size import part_sizes
from selector.model.rate_headers import about_limits
from selector.pipeline.execution import plain_request
from selector.signals.library import COMPUTED
from selector.tables.affinity import HASHED, affinity_key
from streams.kafka.cluster import Cluster
from streams.kafka.log_reader import LogReader, partitions_of
from streams.tools.traffic.recording import RECORDING_VERSION
from streams.wire.admissions import admission_of
from streams.wire.envelopes import event_of
from streams.wire.job_headers import resumed
from streams.wire.journal import journalled

_PROMPT_FIELDS = ("messages", "prompt", "tools", "tool_choice", "response_format", "embedding", "params")
RecordingLine = dict[str, Any]


class Cursor:
    """Owns a position in one partition, and the records that were read ahead of it."""

    def __init__(self, reader: LogReader, tp: TopicPartition, offsets: range) -> None:
        self._reader, self._tp = reader, tp
        self._next, self._end = offsets.start, offsets.stop
        self._held: deque[ConsumerRecord] = deque()

    async def peek(self) -> ConsumerRecord | None:
        if not self._held and self._next < self._end:
            async with aclosing(self._reader.read(self._tp, self._next, self._end, batch=20_000)) as batches:
                self._held.extend(await anext(batches, []))
            self._next = self._held[-1].offset + 1 if self._held else self._end
        return self._held[0] if self._held else None

    async def before(self, offset: float) -> AsyncIterator[ConsumerRecord]:
        while (record := await self.peek()) is not None and record.offset < offset:
            yield self._held.popleft()

    async def pop(self) -> ConsumerRecord | None:
        return self._held.popleft() if await self.peek() else None


async def by_time(cursors: list[Cursor]) -> AsyncIterator[ConsumerRecord]:
    heads = [(record.timestamp, n) for n, cursor in enumerate(cursors) if (record := await cursor.peek())]
    heapq.heapify(heads)
    while heads:
        _, n = heapq.heappop(heads)
        yield await cursors[n].pop()
        if record := await cursors[n].peek():
            heapq.heappush(heads, (record.timestamp, n))


class Recorder:
    """Owns the counts of one recording."""

    def __init__(self, cluster: Cluster, since_s: float | None, until_s: float | None, prompts: bool) -> None:
        self._cluster = cluster
        self._range = since_s, until_s
        self._prompts = prompts
        self.counts: Counter[str] = Counter()
        self.total_records: int | None = None  # once `lines` has begun

    async def lines(self) -> AsyncIterator[RecordingLine]:
        kinds = ("decisions", "requests", "completions")
        tps = {kind: await partitions_of(self._cluster, self._cluster.topic(kind)) for kind in kinds}
        async with self._cluster.consumer(fetch_max_wait_ms=5) as consumer:
            reader = LogReader(consumer)
            offsets = await reader.between([tp for each in tps.values() for tp in each], *self._range)
            self.total_records = sum(map(len, offsets.values()))
            decisions, requests, reports = (
                [Cursor(reader, tp, offsets[tp]) for tp in tps[kind]] for kind in kinds
            )
            header = {"type": "recording", "version": RECORDING_VERSION, "prompts": self._prompts, "seed": 0}
            async for partition, decision in _in_worker_order(decisions):
                source = decision["source"]
                if header:
                    yield header | {"seed": source.get("seed", 0)}
                    header = {}
                for applied_partition, end, clock_s in source.get("applied", ()):
                    async for record in reports[applied_partition].before(end):
                        for line in self._report(record, clock_s):
                            yield line
                async for record in requests[partition].before(source["offset"] + 1):
                    is_decided = record.offset == source["offset"]
                    if is_decided or not source.get("jobs"):
                        for line in self._request(record, decision if is_decided else None):
                            yield line
                self.counts["previews" if decision.get("preview") else "decisions"] += 1
                yield decision
            if header:
                yield header
            async for record in by_time(requests + reports):
                is_request = record.topic == self._cluster.topic("requests")
                for line in self._request(record, None) if is_request else self._report(record, None):
                    yield line

    def _request(self, record: ConsumerRecord, decision: RecordingLine | None) -> list[RecordingLine]:
        clock_s, job_header = decision["time"] if decision else None, resumed(record)
        admission = admission_of(record)
        if (job_header or admission) and not decision:
            return []  # the line of the request itself stands for it
        try:
            request = event_of(record, REQUESTS, Request)
        except InvalidEvent as fault:
            if fault.request_id is None:
                self.counts["unreadable records, left out"] += 1
                return []
            self.counts["requests"] += 1
            line = self._line("request", {"request_id": fault.request_id}, record, clock_s)
            line["recorded"]["refused"] = fault.cause, str(fault)
            return [line]
        if not (decision and decision.get("preview")):  # an answered preview is counted once, at its decision
            self.counts["previews" if request.preview and not decision else "requests"] += 1
        fields = request.model_dump(exclude_none=True)
        if not self._prompts:
            fields = {name: value for name, value in fields.items() if name not in _PROMPT_FIELDS}
            fields |= _derived(_as_called(request), decision)
        line = self._line("request", fields, record, clock_s)
        if decision and decision.get("reason") in (
            "reply_topic_not_allowed",
            "job_too_large",
            "looper_refused",
            "no_runner",
        ):
            line["recorded"]["refused"] = decision["reason"], decision["message"]
        if decision and decision.get("status") == "running" and not self._prompts:
            line["recorded"]["found"] = {}  # marks that there was a prompt, which the recording leaves out
        if job_header and job_header.output:
            line["time"] = request.time or job_header.sent_s or line["time"]
        found = job_header.output if job_header else admission and admission.found
        if found and (self._prompts or not found.has_only_signals):  # otherwise the line has those signals
            hidden = None if self._prompts else {"embedding"}
            line["recorded"]["found"] = found.model_dump(exclude_none=True, exclude=hidden)
        return [line]

    def _report(self, record: ConsumerRecord, clock_s: float | None) -> list[RecordingLine]:
        try:
            event = event_of(record, REPORTS, Completion)
        except InvalidEvent:
            self.counts["unreadable records, left out"] += 1
            return []
        fields = event.model_dump(exclude_none=True)
        if "headers" in fields:
            fields["headers"] = about_limits(fields["headers"])
        if isinstance(event, Completion) and event.error_code is not None:
            fields |= report_fields(event.outcome(), event.http_status)  # the caller's text could be anything
            fields = {name: value for name, value in fields.items() if value is not None}
        kind = type(event).__name__.lower()
        self.counts["completions" if kind == "completion" else f"{kind} events"] += 1
        return [self._line(kind, fields, record, clock_s)]

    def _line(
        self, kind: str, fields: RecordingLine, record: ConsumerRecord, clock_s: float | None
    ) -> RecordingLine:
        recorded = {"partition": record.partition, "offset": record.offset} | (
            {"clock": clock_s} if clock_s else {}
        )
        return {"type": kind, "time": record.timestamp / 1000, **fields, "recorded": recorded}


def _as_called(request: Request) -> Request:
    """With `execute`, the prompt may be in `params`."""
    with suppress(Refusal):
        return plain_request(request, None) if request.execute else request
    return request


def _derived(request: Request, decision: RecordingLine | None) -> RecordingLine:
    """What the engine takes from a prompt, so that the request routes the same without it."""
    derived: RecordingLine = {}
    if request.input_tokens is None and (sizes := part_sizes(request)):
        derived["input_tokens"] = sum(size.likely for size in sizes.values())
        derived["input_estimate"] = {part: list(size) for part, size in sizes.items()}
    if needed := needed_capabilities(request):
        derived["capabilities"] = sorted(needed)
    if (continuation := continuation_of(request)) != "portable":
        derived["continuation"] = continuation
    # A refusal can show what the hashes predicted, though it has no `prefix_cache`.
    has_predicted = any("cached_tokens" in each for each in (decision or {}).get("predictions", {}).values())
    if decision and ("prefix_cache" in decision or has_predicted) and not request.prefix_hashes:
        derived["prefix_hashes"] = prefix_hashes(request)
    if request.prefix_key:
        derived["prefix_key"] = HASHED + affinity_key(request.tenant, request.prefix_key)
    computed = {
        key: result
        for key, result in (decision or {}).get("signals", {}).items()
        if not key.startswith("projection")
    }
    if decision and "guards" in decision:
        derived["guard_signals"] = decision["guards"].get("signals", {})
    given = dict(request.signals or {})
    for kind in (decision or {}).get("signals_left_out", ()):
        if kind in COMPUTED:
            # A list of names says that the type's other signals did not match.
            if isinstance(by_name := given.get(kind), dict):
                given |= {f"{kind}:{name}": result for name, result in by_name.items()}
            if not isinstance(by_name, list | str):
                given[kind] = []
            derived["signals"] = given
    if computed:
        derived["signals"] = given | computed
    return derived


async def _in_worker_order(cursors: list[Cursor]) -> AsyncIterator[tuple[int, RecordingLine]]:
    heads: list[tuple[float, float, int, RecordingLine]] = []

    async def advance(partition: int) -> None:
        while record := await cursors[partition].pop():
            if found := journalled(record.value):
                decision = found[1]
                heapq.heappush(
                    heads, (decision["time"], decision["source"].get("sequence", inf), partition, decision)
                )
                return

    for partition in range(len(cursors)):
        await advance(partition)
    while heads:
        _, _, partition, decision = heapq.heappop(heads)
        yield partition, decision
        await advance(partition)


def encode(line: RecordingLine) -> bytes:
    return to_json(line, inf_nan_mode="null") + b"\n"
