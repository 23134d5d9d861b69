"""From one request record to its decision, and to all that must be written because of it.

Nothing here awaits, so a pick and its lease are one step, and no bad record stops the next.
"""

import logging
import re
import time
from dataclasses import dataclass, field
from fnmatch import translate

import orjson
from aiokafka import ConsumerRecord

from selector import Decision, Engine, InvalidEvent, Request
from selector.engine import DUPLICATE
from selector.events import REQUESTS, TOPIC_PATTERN
from selector.jobs import Found, Waiting
from selector.shadow import Shadow
from streams.dead_letters import DeadLetters
from streams.jobs.records import MAX_JOB_BYTES, Slip, fits, looper_slip, resumed, waiting_slip, with_slip
from streams.journal import Stamper
from streams.parcels import Parcels, Record
from streams.progress import Progress
from streams.settings import WorkerSettings
from streams.tally import Tally
from streams.topics import ALIGNED, JOB_KINDS
from streams.wire import Wrapping, event_of, sent_s_of

log = logging.getLogger(__name__)

MAX_KEY_BYTES = 16_384


@dataclass(slots=True)
class Turn:
    """One batch: its time, and what it leaves to be written."""

    now_s: float
    shadow: Shadow | None
    journal: Parcels = field(default_factory=dict)
    replies: Parcels = field(default_factory=dict)


class Answering:
    def __init__(
        self, settings: WorkerSettings, engine: Engine, stamper: Stamper, letters: DeadLetters, tally: Tally
    ) -> None:
        self._engine, self._stamper, self._letters, self._tally = engine, stamper, letters, tally
        self._cluster = cluster = settings.cluster
        globs = "|".join(map(translate, settings.reply_topics or [cluster.topic("replies*")]))
        self._allowed_topics = re.compile(f"(?={TOPIC_PATTERN})(?:{globs})")
        self._own_topics = {
            cluster.topic(kind) for kind in (*ALIGNED, *JOB_KINDS, "dead-letters", "fleet", "shadow")
        }

    def answer(self, record: ConsumerRecord, progress: Progress, turn: Turn) -> Record | None:
        """The record for the decisions topic, if this request gets one. All else goes into `turn`."""
        began_s = time.perf_counter()
        wrapping = Wrapping.of(record) if record.headers else None
        request, reply_to = self._read(record, wrapping)
        # A huge key could push the decision over the broker's limit, and then nothing could be written.
        key = record.key if record.serialized_key_size <= MAX_KEY_BYTES else None

        if progress.answered and (value := progress.earlier_answer(record.offset, request.request_id)):
            decision, entry = self._deliver_again(value, request, record, reply_to, turn), None
        else:
            if (decided := self._decide(request, record, turn)) is None:
                return None
            decision = decided
            if "source" not in decision:  # a repeated request gets its first decision again, byte for byte
                may_wait = self._engine.policy.needs_jobs
                decision["source"] = self._stamper.stamp(record.partition, record.offset, may_wait)
                if may_wait:
                    self._post_job(record, looper_slip(record, decision, reply_to), turn)
            value = orjson.dumps(decision)
            entry = key, value, wrapping.journal_headers(decision) if wrapping else ()
            self._tally.add(decision, time.perf_counter() - began_s)

        if reply_to is not None:
            place = reply_to, wrapping.reply_partition if wrapping else record.partition
            reply = (key, *wrapping.reply(decision, value)) if wrapping else (key, value, ())
            turn.replies.setdefault(place, []).append(reply)
        return entry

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

    def _deliver_again(
        self,
        value: bytes,
        request: Request | InvalidEvent,
        record: ConsumerRecord,
        reply_to: str | None,
        turn: Turn,
    ) -> Decision:
        """The journal has the decision, but its dead letter or its job may have been lost."""
        decision: Decision = orjson.loads(value)
        if isinstance(request, InvalidEvent):
            self._letters.add(record, request.cause, str(request), request.request_id, turn.journal)
        self._post_job(record, looper_slip(record, decision, reply_to), turn)
        return decision

    def _decide(self, request: Request | InvalidEvent, record: ConsumerRecord, turn: Turn) -> Decision | None:
        engine, now_s = self._engine, turn.now_s
        if isinstance(request, InvalidEvent):
            self._letters.add(record, request.cause, str(request), request.request_id, turn.journal)
            if request.request_id is None:
                return None
            return engine.refuse(request.request_id, now_s, "invalid", request.cause, str(request))
        slip = resumed(record) if record.headers else None
        sent_s, found = (slip.sent_s, slip.found) if slip else (sent_s_of(record), None)
        is_oversized = engine.policy.needs_jobs and not fits(record)
        can_wait = engine.policy.needs_jobs and slip is None and not is_oversized
        try:
            if is_oversized and "job" in engine.route(request.model_copy(update={"preview": True}), now_s):
                message = f"A request that runs as a job may have {MAX_JOB_BYTES:,} bytes."
                return engine.refuse(request.request_id, now_s, "invalid", "job_too_large", message)
            decision = engine.route(
                request, now_s, partition=record.partition, sent=sent_s, can_wait=can_wait, found=found
            )
        except Waiting as waiting:
            self._post_job(record, waiting_slip(record, waiting, engine.policy.version), turn)
            return None
        except Exception as error:
            message = self._letters.add_own_fault(record, error, request.request_id, turn.journal)
            return engine.refuse(request.request_id, now_s, "error", "internal_error", message)
        if decision["reason"] == DUPLICATE:
            # The first decision is no longer at hand, and a different one must not follow it.
            self._tally.repeats_dropped += 1
            return None
        if turn.shadow and not request.preview and "source" not in decision:
            self._route_in_shadow(
                turn.shadow, request, decision, record.partition, sent_s, found, turn.replies
            )
        return decision

    def _post_job(self, record: ConsumerRecord, slip: Slip | None, turn: Turn) -> None:
        if slip is not None:
            self._tally.jobs[slip.step] += 1
            place = self._cluster.topic("jobs"), record.partition
            turn.journal.setdefault(place, []).append(with_slip(record, slip))

    def _route_in_shadow(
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
