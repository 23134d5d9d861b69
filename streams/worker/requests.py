"""From one request record to its decision, and to all that must be written because of it.

Nothing here awaits, so a pick and its lease are one step, and no bad record stops the next.
"""

import logging
import re
import time
from collections.abc import Sequence
from fnmatch import translate
from math import inf

import orjson
from aiokafka import ConsumerRecord

from selector import Decision, InvalidEvent, Request
from selector.analysis.shadow import Shadow
from selector.engine import AlreadyAnswered
from selector.model.content import continuation_of
from selector.model.decision import DecisionStatus
from selector.model.events import REQUESTS, TOPIC_PATTERN
from selector.model.jobs import JobOutput, NeedsJob
from selector.model.structs import parse_for_engine
from selector.tables.leases import lease_key
from streams import tracing
from streams.kafka.records import ProducerRecord, RecordsByPartition
from streams.kafka.topics import ALIGNED, JOB_KINDS
from streams.logs import is_worth_logging
from streams.wire.admissions import admission_of
from streams.wire.envelopes import ReplyAddress, ReplyHeaders, event_of, origin_of, scoped_id, sent_s_of
from streams.wire.job_headers import (
    MAX_JOB_BYTES,
    JobHeader,
    fits,
    resumed,
    running_job_header,
    waiting_job_header,
    with_job_header,
)
from streams.worker.admissions import answer_admission
from streams.worker.crash_guard import CRASHED, CRASHED_MESSAGE
from streams.worker.progress import PartitionProgress
from streams.worker.repeats import OldRepeat
from streams.worker.state import WorkerState
from streams.worker.traces import Answer, with_spans
from streams.worker.write_order import BatchOutput

log = logging.getLogger(__name__)

MAX_KEY_BYTES = 16_384
_TOPIC_NAME = re.compile(TOPIC_PATTERN)
_NO_OWNER = (
    "%d continuations have found no owner for their session on this worker. If the session began through another"
    " Kafka client, the two may hash its key to different partitions: give both the same partitioner."
)


class RequestHandler:
    """Holds no state of its own. Each readable request gets one decision in the journal, however often it is read."""

    def __init__(self, state: WorkerState) -> None:
        self._state, self._engine, self._counters = state, state.engine, state.counters
        self._dead_letters, settings = state.dead_letters, state.settings
        self._cluster = cluster = settings.cluster
        globs = "|".join(map(translate, settings.reply_topics or [cluster.topic("replies*")]))
        self._allowed_topics = re.compile(globs)
        self._own_topics = {
            cluster.topic(kind) for kind in (*ALIGNED, *JOB_KINDS, "dead-letters", "fleet", "shadow", "usage")
        }
        self._answer_next: Answer = self._answer
        if tracing.tracer:
            self._answer_next = with_spans(self._answer, tracing.tracer, cluster.topic("jobs"))

    def handle(
        self,
        records: Sequence[ConsumerRecord],
        progress: PartitionProgress,
        now_s: float,
        output: BatchOutput,
        until_s: float = inf,
    ) -> None:
        """The records are those of one partition, in order. It stops early, after one at least, at `until_s`."""
        entries = []
        for record in records:
            if entry := self._answer_next(record, progress, now_s, output):
                entries.append(entry)
            progress.requests = record.offset + 1
            if time.perf_counter() > until_s:
                break
        if entries:
            output.journal[self._cluster.topic("decisions"), records[0].partition] = entries

    def give_up(
        self, record: ConsumerRecord, progress: PartitionProgress, now_s: float, output: BatchOutput
    ) -> None:
        """Answer a record that has crashed workers, without routing it."""
        if entry := self._answer(record, progress, now_s, output, has_crashed=True):
            output.journal[self._cluster.topic("decisions"), record.partition] = [entry]
        progress.requests = record.offset + 1

    def _answer(
        self,
        record: ConsumerRecord,
        progress: PartitionProgress,
        now_s: float,
        output: BatchOutput,
        has_crashed: bool = False,
    ) -> ProducerRecord | None:
        """The record for the decisions topic, if this request gets one. All else goes into `output`."""
        began_s = time.perf_counter()
        if record.headers and (admission := admission_of(record)) and self._state.can_write_jobs:
            return answer_admission(self._state, record, admission, progress, now_s, output, has_crashed)
        reply_headers = ReplyHeaders.of(record) if record.headers else None
        request, reply_to = self._read(record, reply_headers)
        if has_crashed:
            request = _fault(request, CRASHED, CRASHED_MESSAGE)
        # A huge key could push the decision over the broker's limit, and then nothing could be written.
        key = record.key if record.serialized_key_size <= MAX_KEY_BYTES else None
        if progress.journalled and (value := progress.earlier_answer(record.offset, request.request_id)):
            decision, is_entry = self._deliver_again(value, request, record, reply_to, output), False
        else:
            event = _event_of(record, request) if reply_headers and reply_headers.cloud_event else None
            try:
                if (decided := self._decide(request, event, record, reply_to, now_s, output)) is None:
                    return None
                decision, value, is_entry = decided, orjson.dumps(decided), True
                if "preview" not in decision:
                    self._remember(decision, value, event, record.partition)
                    self._counters.add(decision, value, time.perf_counter() - began_s)
            except AlreadyAnswered as repeat:
                self._counters.repeats += 1
                if repeat.value is None:
                    address = ReplyAddress(
                        reply_to or self._cluster.topic("replies"), record.partition, key, reply_headers
                    )
                    output.old_repeats.append(
                        self._old_repeat(request.request_id or "", event, address, now_s)
                    )
                    return None
                # A caller with no reply topic reads the decisions topic, so there the same bytes are written again.
                decision, value, is_entry = orjson.loads(repeat.value), repeat.value, reply_to is None
        if reply_to is not None:
            ReplyAddress(reply_to, record.partition, key, reply_headers).add(decision, value, output.replies)
        if is_entry:
            return key, value, reply_headers.journal_headers(decision) if reply_headers else ()
        return None

    def _remember(self, decision: Decision, value: bytes, event: str | None, partition: int) -> None:
        if decision["status"] == "invalid":
            return  # it may be mended and sent again
        if "completion_id" not in decision:
            self._engine.keep_for_repeats(decision["request_id"], value)
        if event and decision["status"] != "error":
            self._engine.keep_for_repeats(event, value)
            self._engine.tables.leases.mark_answered(lease_key(event), partition, decision["time"])

    def _old_repeat(
        self, request_id: str, event: str | None, address: ReplyAddress, now_s: float
    ) -> OldRepeat:
        leases, key = self._engine.tables.leases, lease_key(request_id)
        if event and leases.was_answered(lease_key(event)):
            key = lease_key(event)
        known_s = leases.open[key].opened_s if key in leases.open else leases.finished[key].closed_s
        refusal = orjson.dumps(self._engine.refuse_repeat(request_id, now_s))
        return OldRepeat(request_id, event, address.partition, known_s, address, refusal)

    def _read(
        self, record: ConsumerRecord, reply_headers: ReplyHeaders | None
    ) -> tuple[Request | InvalidEvent, str | None]:
        """The request or what is wrong with it, and where else to answer."""
        request: Request | InvalidEvent
        try:
            request = event_of(record, REQUESTS, Request, parse_for_engine)
        except InvalidEvent as fault:
            request = fault.with_traceback(None)
        topic = request.reply_to or (reply_headers.reply_topic if reply_headers else None)
        if topic is None or self._is_allowed(topic):
            return request, topic
        if not isinstance(request, InvalidEvent):
            message = "The reply topic does not match this worker's --reply-topics."
            return _fault(request, "reply_topic_not_allowed", message), None
        return request, None

    def _is_allowed(self, topic: str) -> bool:
        return topic not in self._own_topics and bool(
            _TOPIC_NAME.fullmatch(topic) and self._allowed_topics.match(topic)
        )

    def _deliver_again(
        self,
        value: bytes,
        request: Request | InvalidEvent,
        record: ConsumerRecord,
        reply_to: str | None,
        output: BatchOutput,
    ) -> Decision:
        """The journal has the decision, but its dead letter or its job may have been lost."""
        decision: Decision = orjson.loads(value)
        if isinstance(request, InvalidEvent):
            self._dead_letters.add(record, request.cause, str(request), request.request_id, output.journal)
        self._post_job(record, running_job_header(record, decision, reply_to), output)
        return decision

    def _decide(
        self,
        request: Request | InvalidEvent,
        event: str | None,
        record: ConsumerRecord,
        reply_to: str | None,
        now_s: float,
        output: BatchOutput,
    ) -> Decision | None:
        """A new decision. None if the id is unreadable, or if the request went to a job. Raises AlreadyAnswered."""
        engine, request_id = self._engine, request.request_id
        if isinstance(request, InvalidEvent):
            self._dead_letters.add(record, request.cause, str(request), request_id, output.journal)
        if request_id is None:
            return None
        # The first source to use an id has it. Another source's request is known here by its scoped id.
        is_scoped = event and (engine.was_answered(event, now_s) or engine.was_answered(request_id, now_s))
        known_as = event if event and is_scoped else request_id
        if isinstance(request, InvalidEvent):
            engine.check_unanswered(known_as, now_s)
            status: DecisionStatus = "error" if request.cause == CRASHED else "invalid"
            decision = engine.refuse(known_as, now_s, status, request.cause, str(request))
        elif routed := self._route(
            request.model_copy(update={"request_id": known_as}) if is_scoped else request,
            record,
            now_s,
            output,
        ):
            decision = routed
        else:
            return None
        has_jobs = engine.policy.needs_jobs or self._state.needs_jobs
        decision["source"] = self._state.sources.stamp(record.partition, record.offset, has_jobs)
        if event:
            decision["source"]["event"] = event
        if is_scoped:
            decision["request_id"], decision["completion_id"] = request_id, known_as
        if decision["status"] == "running":
            self._post_job(record, running_job_header(record, decision, reply_to), output)
        return decision

    def _route(
        self, request: Request, record: ConsumerRecord, now_s: float, output: BatchOutput
    ) -> Decision | None:
        engine, job_header = self._engine, resumed(record) if record.headers else None
        sent_s, job_output = (
            (job_header.sent_s, job_header.output) if job_header else (sent_s_of(record), None)
        )
        may_need_job = engine.policy.needs_jobs or engine.policy.computes_signals
        is_oversized = (may_need_job or request.execute) and not fits(record)
        can_wait = (
            may_need_job
            and (job_output is None or job_output.has_only_signals)
            and not (is_oversized or engine.tables.runner_problem)
        )
        try:
            if is_oversized and (
                request.execute or "job" in engine.decide(request.model_copy(update={"preview": True}), now_s)
            ):
                engine.check_unanswered(request.request_id, now_s)
                message = f"A request that runs as a job may have {MAX_JOB_BYTES:,} bytes."
                return engine.refuse(request.request_id, now_s, "invalid", "job_too_large", message)
            decision = engine.decide(request, now_s, record.partition, sent_s, can_wait, job_output)
        except AlreadyAnswered:
            raise
        except NeedsJob as needed:
            self._post_job(
                record, waiting_job_header(record, needed, engine.policy.version, job_header), output
            )
            return None
        except Exception as error:
            message = self._dead_letters.add_own_fault(record, error, request.request_id, output.journal)
            return engine.refuse(request.request_id, now_s, "error", "internal_error", message)
        if "protection" in decision and decision["protection"]["reason"] == "no_owner":
            self._note_missing_owner(request)
        if (shadow := self._state.shadow) and not request.preview:
            self._route_in_shadow(
                shadow, request, decision, record.partition, sent_s, job_output, output.replies
            )
        return decision

    def _note_missing_owner(self, request: Request) -> None:
        if not request.preview and continuation_of(request) != "portable":
            self._counters.ownerless_continuations += 1
            if is_worth_logging(count := self._counters.ownerless_continuations):
                log.warning(_NO_OWNER, count)

    def _post_job(self, record: ConsumerRecord, job_header: JobHeader | None, output: BatchOutput) -> None:
        if job_header is not None:
            self._counters.jobs[job_header.step] += 1
            self._state.needs_jobs = True
            tp = self._cluster.topic("jobs"), record.partition
            output.jobs.setdefault(tp, []).append(with_job_header(record, job_header))

    def _route_in_shadow(
        self,
        shadow: Shadow,
        request: Request,
        live: Decision,
        partition: int,
        sent_s: float | None,
        job_output: JobOutput | None,
        replies: RecordsByPartition,
    ) -> None:
        """Like a reply, a shadow decision is best effort: nothing about it may change the live one."""
        try:
            decision = shadow.route(request, live, partition, sent_s, job_output)
        except Exception as error:
            log.error("The shadow policy failed with %s.", type(error).__name__)
        else:
            tp = self._cluster.topic("shadow"), partition
            replies.setdefault(tp, []).append((request.request_id.encode(), orjson.dumps(decision), ()))


def _fault(request: Request | InvalidEvent, cause: str, message: str) -> InvalidEvent:
    fault = InvalidEvent(cause, message)
    fault.request_id = request.request_id
    return fault


def _event_of(record: ConsumerRecord, request: Request | InvalidEvent) -> str | None:
    """The scoped id of a CloudEvent whose own id is the request's. Such ids are unique only within a source."""
    origin = origin_of(record)
    return scoped_id(*origin) if origin and origin[1] == request.request_id else None
