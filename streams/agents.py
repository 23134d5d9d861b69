"""The selection agent and the telemetry agent: records in, engine, records out.

Neither ever awaits, so a pick and its lease are one step, and no bad record stops either.
"""

import logging
import time
import traceback
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import cast

import orjson
from aiokafka import ConsumerRecord

from selector import Completion, Decision, Engine, InvalidEvent, Request, Started, parse_event
from selector.engine import DUPLICATE
from selector.events import REPORTS, REQUESTS
from selector.shadow import Shadow
from streams.journal import Stamper
from streams.outbox import Outbox, Parcels, Record
from streams.progress import Progress
from streams.settings import WorkerSettings
from streams.topics import ALIGNED
from streams.transport import App, Batch

log = logging.getLogger(__name__)

MAX_KEY_BYTES = 16_384
DEAD_LETTER_VERSION = 1
_UNMATCHED = (
    "%d completions have matched no lease on this worker. Unless those calls were routed elsewhere, they came on the "
    "wrong partition: Kafka clients hash keys differently, so send each to its decision's completion_partition."
)
Records = Mapping[int, list[ConsumerRecord]]
Finish = Callable[[], None]


@dataclass
class Tally:
    """Counts since the process began. Every key comes from the policy or from our own codes."""

    decisions: Counter[tuple[str, str, str, str]] = field(default_factory=Counter)
    reports: Counter[str] = field(default_factory=Counter)
    dead_letters: Counter[str] = field(default_factory=Counter)
    undelivered_replies: Counter[str] = field(default_factory=Counter)
    repeats_dropped: int = 0


class Agents:
    def __init__(self, settings: WorkerSettings, engine: Engine, outbox: Outbox, tally: Tally) -> None:
        self.outbox = outbox
        self.tally = tally
        self.progress: dict[int, Progress] = {}
        self.shadow: Shadow | None = None
        self._engine = engine
        self._stamper = Stamper(engine.tables.latency.run_id, engine.seed)
        self._cluster = cluster = settings.cluster
        self._decisions_topic = cluster.topic("decisions")
        self._reply_globs = settings.reply_topics or (cluster.topic("replies*"),)
        self._own_topics = {cluster.topic(kind) for kind in (*ALIGNED, "dead-letters", "fleet", "shadow")}

    def register(self, app: App) -> None:
        for name, kind, handle in (
            ("selection", "requests", self.select),
            ("telemetry", "completions", self.learn),
        ):
            app.agent(app.batch_topic(self._cluster.topic(kind)), name=name)(_agent(handle))

    def select(self, batch: Records, finish: Finish) -> None:
        now_s = time.time()
        journal: Parcels = {}
        replies: Parcels = {}
        counts = self.tally.decisions
        for partition, records in batch.items():
            answers: list[Record] = []
            progress = self.progress[partition]
            progress.requests = records[-1].offset + 1
            for record in records:
                if progress.answered and self._repeat(record, progress, replies):
                    continue
                decision, reply_to = self._decide(record, now_s, journal, replies)
                if decision is None:
                    continue
                counts[
                    decision.get("route", ""),
                    decision.get("model", ""),
                    decision["status"],
                    decision["reason"],
                ] += 1
                # A repeated request gets its first decision again, byte for byte.
                if "source" not in decision:
                    decision["source"] = self._stamper.stamp(partition, record.offset)
                answers.append(answer := (_key(record), orjson.dumps(decision), ()))
                if reply_to is not None:
                    replies.setdefault((reply_to, partition), []).append(answer)
            if answers:
                journal[self._decisions_topic, partition] = answers
        self.outbox.post(journal, replies, finish)

    def _repeat(self, record: ConsumerRecord, progress: Progress, replies: Parcels) -> bool:
        """Whether the journal has answered this record. Its reply may have been lost, so that is sent again."""
        earlier = progress.answered.pop(record.offset, None)
        if earlier is None:
            if record.offset > next(reversed(progress.answered)):
                progress.answered.clear()
            return False
        request: Request | InvalidEvent
        try:
            request = cast(Request, parse_event(record.value, REQUESTS, Request))
        except InvalidEvent as fault:
            request = fault
        if request.request_id != orjson.loads(earlier)["request_id"]:
            return False  # the requests topic was made anew, and its offsets began again
        if request.reply_to and self._may_reply(request.reply_to):
            replies.setdefault((request.reply_to, record.partition), []).append((_key(record), earlier, ()))
        return True

    def _decide(
        self, record: ConsumerRecord, now_s: float, journal: Parcels, replies: Parcels
    ) -> tuple[Decision | None, str | None]:
        engine = self._engine
        try:
            request = cast(Request, parse_event(record.value, REQUESTS, Request))
        except InvalidEvent as fault:
            self._dead_letter(record, fault.cause, str(fault), fault.request_id, journal)
            if fault.request_id is None:
                return None, None
            reply_to = fault.reply_to if fault.reply_to and self._may_reply(fault.reply_to) else None
            return engine.refuse(fault.request_id, now_s, "invalid", fault.cause, str(fault)), reply_to
        if request.reply_to is not None and not self._may_reply(request.reply_to):
            cause, message = (
                "reply_topic_not_allowed",
                "reply_to does not match this worker's --reply-topics.",
            )
            self._dead_letter(record, cause, message, request.request_id, journal)
            return engine.refuse(request.request_id, now_s, "invalid", cause, message), None
        try:
            decision = engine.route(request, now_s, partition=record.partition, sent=_sent_s(record))
            if self.shadow and not request.preview and decision["reason"] != DUPLICATE:
                self._follow(self.shadow, request, decision, record, replies)
        except Exception as error:
            message = self._own_fault(record, error, request.request_id, journal)
            decision = engine.refuse(request.request_id, now_s, "error", "internal_error", message)
        if decision["reason"] == DUPLICATE:
            # The first decision is no longer at hand, and a different one must not follow it.
            self.tally.repeats_dropped += 1
            return None, None
        return decision, request.reply_to

    def _follow(
        self, shadow: Shadow, request: Request, live: Decision, record: ConsumerRecord, replies: Parcels
    ) -> None:
        """Like a reply, a shadow decision is best effort: nothing about it may change the live one."""
        try:
            decision = shadow.route(request, live, record.partition, _sent_s(record))
        except Exception as error:
            log.error("The shadow policy failed with %s.", type(error).__name__)
        else:
            place = self._cluster.topic("shadow"), record.partition
            replies.setdefault(place, []).append((_key(record), orjson.dumps(decision), ()))

    def learn(self, batch: Records, finish: Finish) -> None:
        now_s = time.time()
        journal: Parcels = {}
        observe, counts = self._engine.observe, self.tally.reports
        unmatched_before = counts["unmatched"]
        for partition, records in batch.items():
            progress = self.progress[partition]
            progress.completions = records[-1].offset + 1
            for record in records:
                try:
                    event = cast(Completion | Started, parse_event(record.value, REPORTS, Completion))
                    sample = record.offset >= progress.sampled_until
                    counts[
                        observe(event, now_s, partition=partition, sent=_sent_s(record), sample=sample)
                    ] += 1
                    if self.shadow:
                        self.shadow.observe(event, partition, _sent_s(record))
                except InvalidEvent as fault:
                    if record.offset >= progress.lettered_until:
                        self._dead_letter(record, fault.cause, str(fault), fault.request_id, journal)
                except Exception as error:
                    self._own_fault(record, error, None, journal)
            self._stamper.applied(partition, progress.completions, self._engine.tables.advance(now_s))
        if counts["unmatched"].bit_length() > unmatched_before.bit_length():
            log.warning(_UNMATCHED, counts["unmatched"])
        self.outbox.post(journal, {}, finish)

    def _may_reply(self, topic: str) -> bool:
        return topic not in self._own_topics and any(fnmatchcase(topic, glob) for glob in self._reply_globs)

    def _own_fault(
        self, record: ConsumerRecord, error: Exception, request_id: str | None, journal: Parcels
    ) -> str:
        # The exception's text is left out, since it could quote the event.
        message = f"route-selector failed on this event with {type(error).__name__}."
        log.error("%s\n%s", message, "".join(traceback.format_tb(error.__traceback__)))
        self._dead_letter(record, "internal_error", message, request_id, journal)
        return message

    def _dead_letter(
        self, record: ConsumerRecord, cause: str, message: str, request_id: str | None, journal: Parcels
    ) -> None:
        """Says where the record is and never what it holds, which can be a prompt."""
        self.tally.dead_letters[cause] += 1
        if (seen := self.tally.dead_letters[cause]).bit_count() == 1:
            place = f"{record.topic}[{record.partition}]@{record.offset}"
            log.warning("Dead letter %s (%d so far) at %s: %s", cause, seen, place, message)
        letter = {
            "type": "dead_letter",
            "version": DEAD_LETTER_VERSION,
            "time": self._engine.tables.now_s,
            "cause": cause,
            "message": message,
            "topic": record.topic,
            "partition": record.partition,
            "offset": record.offset,
        }
        if request_id is not None:
            letter["request_id"] = request_id
        journal.setdefault((self._cluster.topic("dead-letters"), 0), []).append(
            (None, orjson.dumps(letter), ())
        )


def _key(record: ConsumerRecord) -> bytes | None:
    """A huge key could push the decision over the broker's limit, and then nothing could be written."""
    return record.key if record.serialized_key_size <= MAX_KEY_BYTES else None


def _sent_s(record: ConsumerRecord) -> float | None:
    return record.timestamp / 1000 if record.timestamp and record.timestamp > 0 else None


def _agent(handle: Callable[[Records, Finish], None]) -> Callable[[AsyncIterator[Batch]], object]:
    async def agent(stream: AsyncIterator[Batch]) -> None:
        async for batch in stream:
            if batch.handled.cancelled():
                continue  # a rebalance took the partitions; their next owner reads the records again
            try:
                handle(batch.records, batch.finish)
            except Exception as error:
                batch.handled.set_exception(error)  # ends the process, with the offsets uncommitted
            else:
                batch.handled.set_result(None)

    return agent
