"""The selection agent and the telemetry agent: records in, engine, records out.

Neither ever awaits, so a pick and its lease are one step, and no bad record stops either.
"""

import logging
import re
import time
import traceback
from collections.abc import AsyncIterator, Callable, Mapping
from fnmatch import translate
from typing import Any

import orjson
from aiokafka import ConsumerRecord

from selector import Completion, Decision, Engine, InvalidEvent, Request
from selector.engine import DUPLICATE
from selector.events import REPORTS, REQUESTS, TOPIC_PATTERN
from selector.jobs import Found, Waiting
from selector.shadow import Shadow
from streams.jobs.records import MAX_JOB_BYTES, Slip, fits, resumed, with_slip
from streams.journal import Stamper
from streams.outbox import Outbox
from streams.parcels import Parcels, Record, dead_letter
from streams.progress import Progress
from streams.settings import WorkerSettings
from streams.tally import Tally
from streams.topics import ALIGNED, JOB_KINDS
from streams.transport import App, Batch
from streams.wire import Wrapping, event_of

log = logging.getLogger(__name__)

MAX_KEY_BYTES = 16_384
_UNMATCHED = (
    "%d completions have matched no lease on this worker. Unless those calls were routed elsewhere, they came on the "
    "wrong partition: Kafka clients hash keys differently, so send each to its decision's completion_partition."
)
Records = Mapping[int, list[ConsumerRecord]]
Finish = Callable[[], None]


class Agents:
    def __init__(self, settings: WorkerSettings, engine: Engine, outbox: Outbox, tally: Tally) -> None:
        self.outbox = outbox
        self.tally = tally
        self.progress: dict[int, Progress] = {}
        self.shadow: Shadow | None = None
        self._engine = engine
        self._stamper = Stamper(engine.tables.latency.run_id, engine.seed)
        self._cluster = cluster = settings.cluster
        globs = "|".join(map(translate, settings.reply_topics or [cluster.topic("replies*")]))
        self._allowed_topics = re.compile(f"(?={TOPIC_PATTERN})(?:{globs})")
        self._own_topics = {
            cluster.topic(kind) for kind in (*ALIGNED, *JOB_KINDS, "dead-letters", "fleet", "shadow")
        }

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
        self._stamper.may_wait = self._engine.policy.needs_jobs
        for partition, records in batch.items():
            progress = self.progress[partition]
            progress.requests = records[-1].offset + 1
            answers = [self._answer(record, progress, now_s, journal, replies) for record in records]
            if written := [answer for answer in answers if answer is not None]:
                journal[self._cluster.topic("decisions"), partition] = written
        self.outbox.post(journal, replies, finish)

    def _answer(
        self, record: ConsumerRecord, progress: Progress, now_s: float, journal: Parcels, replies: Parcels
    ) -> Record | None:
        """The record for the journal, if this request gets one. Dead letters and replies go in their parcels."""
        began_s = time.perf_counter()
        wrapping = Wrapping.of(record) if record.headers else None
        request, reply_to = self._read(record, wrapping)
        # A huge key could push the decision over the broker's limit, and then nothing could be written.
        key = record.key if record.serialized_key_size <= MAX_KEY_BYTES else None
        answer = None
        if progress.answered and (value := progress.earlier_answer(record.offset, request.request_id)):
            decision = orjson.loads(
                value
            )  # the journal has it, but its reply or dead letter may have been lost
            if isinstance(request, InvalidEvent):
                self.dead_letter(record, request.cause, str(request), request.request_id, journal)
            self._start_looper(decision, record, reply_to, journal)  # and so may its job
        elif (decision := self._decide(request, record, now_s, journal, replies)) is not None:
            if "source" not in decision:  # a repeated request gets its first decision again, byte for byte
                decision["source"] = self._stamper.stamp(record.partition, record.offset)
                if "job" in decision:
                    self._start_looper(decision, record, reply_to, journal)
            value = orjson.dumps(decision)
            answer = key, value, wrapping.journal_headers(decision) if wrapping else ()
            self.tally.add(decision, time.perf_counter() - began_s)
        else:
            return None
        if reply_to is not None:
            partition = (
                record.partition
                if wrapping is None or wrapping.reply_partition is None
                else wrapping.reply_partition
            )
            reply = (key, *wrapping.reply(decision, value)) if wrapping else (key, value, ())
            replies.setdefault((reply_to, partition), []).append(reply)
        return answer

    def _read(
        self, record: ConsumerRecord, wrapping: Wrapping | None
    ) -> tuple[Request | InvalidEvent, str | None]:
        """The request or what is wrong with it, and where else to answer."""
        request: Request | InvalidEvent
        try:
            request = event_of(record, REQUESTS, Request)
        except InvalidEvent as fault:
            request = fault.with_traceback(None)
        topic = request.reply_to or (wrapping.reply_topic if wrapping else None)
        if topic is None or (topic not in self._own_topics and self._allowed_topics.match(topic)):
            return request, topic
        if isinstance(request, Request):
            refusal = InvalidEvent(
                "reply_topic_not_allowed", "The reply topic does not match this worker's --reply-topics."
            )
            refusal.request_id = request.request_id
            return refusal, None
        return request, None

    def _decide(
        self,
        request: Request | InvalidEvent,
        record: ConsumerRecord,
        now_s: float,
        journal: Parcels,
        replies: Parcels,
    ) -> Decision | None:
        engine = self._engine
        if isinstance(request, InvalidEvent):
            self.dead_letter(record, request.cause, str(request), request.request_id, journal)
            if request.request_id is None:
                return None
            return engine.refuse(request.request_id, now_s, "invalid", request.cause, str(request))
        slip = resumed(record) if record.headers else None
        sent_s, found = (slip.sent, slip.found) if slip else (_sent_s(record), None)
        can_wait = self._stamper.may_wait and slip is None and fits(record)
        try:
            if self._stamper.may_wait and not can_wait and self._is_oversized_job(request, record, now_s):
                message = f"A request that runs as a job may have {MAX_JOB_BYTES:,} bytes."
                return engine.refuse(request.request_id, now_s, "invalid", "job_too_large", message)
            decision = engine.route(
                request, now_s, partition=record.partition, sent=sent_s, can_wait=can_wait, found=found
            )
        except Waiting as waiting:
            where = {
                "recipe": waiting.recipe,
                "route": waiting.route,
                "policy_version": engine.policy.version,
            }
            self._post_job(record, journal, step=waiting.step, crew=waiting.crew, **where)
            return None
        except Exception as error:
            message = self._own_fault(record, error, request.request_id, journal)
            return engine.refuse(request.request_id, now_s, "error", "internal_error", message)
        if decision["reason"] == DUPLICATE:
            # The first decision is no longer at hand, and a different one must not follow it.
            self.tally.repeats_dropped += 1
            return None
        if self.shadow and not request.preview and "source" not in decision:
            self._follow(self.shadow, request, decision, record.partition, sent_s, found, replies)
        return decision

    def _is_oversized_job(self, request: Request, record: ConsumerRecord, now_s: float) -> bool:
        return not fits(record) and "job" in self._engine.route(
            request.model_copy(update={"preview": True}), now_s
        )

    def _start_looper(
        self, decision: Decision, record: ConsumerRecord, reply_to: str | None, journal: Parcels
    ) -> None:
        """Made from the decision alone, so a record that is read again gives the same job."""
        if "job" in decision and not decision.get("preview"):
            where = {"recipe": decision.get("recipe", "default"), "route": decision["route"]}
            facts = {
                "crew": decision["job"],
                "policy_version": decision["policy_version"],
                "reply_to": reply_to,
            }
            self._post_job(record, journal, step="looper", **where, **facts)

    def _post_job(self, record: ConsumerRecord, journal: Parcels, **facts: Any) -> None:
        slip = Slip(version=1, offset=record.offset, sent=_sent_s(record), **facts)
        self.tally.jobs[slip.step] += 1
        journal.setdefault((self._cluster.topic("jobs"), record.partition), []).append(
            with_slip(record, slip)
        )

    def _follow(
        self,
        shadow: Shadow,
        request: Request,
        live: Decision,
        partition: int,
        sent_s: float | None,
        found: Found | None,
        replies: Parcels,
    ) -> None:
        """Like a reply, a shadow decision is best effort: nothing about it may change the live one."""
        try:
            decision = shadow.route(request, live, partition, sent_s, found)
        except Exception as error:
            log.error("The shadow policy failed with %s.", type(error).__name__)
        else:
            place = self._cluster.topic("shadow"), partition
            replies.setdefault(place, []).append((request.request_id.encode(), orjson.dumps(decision), ()))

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
                    event = event_of(record, REPORTS, Completion)
                    is_new = record.offset >= progress.sampled_until
                    counts[
                        observe(event, now_s, partition=partition, sent=_sent_s(record), learn=is_new)
                    ] += 1
                    if self.shadow:
                        self.shadow.observe(event, partition, _sent_s(record))
                except InvalidEvent as fault:
                    if record.offset >= progress.lettered_until:
                        self.dead_letter(record, fault.cause, str(fault), fault.request_id, journal)
                except Exception as error:
                    self._own_fault(record, error, None, journal)
            self._stamper.applied(partition, progress.completions, self._engine.tables.advance(now_s))
        if counts["unmatched"].bit_length() > unmatched_before.bit_length():
            log.warning(_UNMATCHED, counts["unmatched"])
        self.outbox.post(journal, {}, finish)

    def _own_fault(
        self, record: ConsumerRecord, error: Exception, request_id: str | None, journal: Parcels
    ) -> str:
        # The exception's text is left out, since it could quote the event.
        message = f"route-selector failed on this event with {type(error).__name__}."
        log.error("%s\n%s", message, "".join(traceback.format_tb(error.__traceback__)))
        self.dead_letter(record, "internal_error", message, request_id, journal)
        return message

    def dead_letter(
        self, record: ConsumerRecord, cause: str, message: str, request_id: str | None, journal: Parcels
    ) -> None:
        self.tally.dead_letters[cause] += 1
        if (seen := self.tally.dead_letters[cause]).bit_count() == 1:
            place = f"{record.topic}[{record.partition}]@{record.offset}"
            log.warning("Dead letter %s (%d so far) at %s: %s", cause, seen, place, message)
        letter = dead_letter(record, cause, message, request_id)
        journal.setdefault((self._cluster.topic("dead-letters"), 0), []).append(letter)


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
