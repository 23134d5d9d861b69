"""Answers the runners' questions whether a call may be made now. Only a routed call's decision reaches the journal."""

import time

import orjson
from aiokafka import ConsumerRecord

from selector import InvalidEvent, Request, Started
from selector.engine import AlreadyAnswered
from selector.model.decision import Refusal
from selector.model.events import REPORTS, REQUESTS
from selector.model.jobs import NeedsJob
from selector.model.parsing import parse_event
from selector.pipeline.queueing import must_wait
from streams.kafka.records import ProducerRecord
from streams.wire.admissions import Admission, Answer, holds_something
from streams.wire.envelopes import sent_s_of
from streams.wire.job_headers import waiting_job_header
from streams.worker.crash_guard import CRASHED
from streams.worker.progress import PartitionProgress
from streams.worker.state import WorkerState
from streams.worker.write_order import BatchOutput


def answer_admission(
    state: WorkerState,
    record: ConsumerRecord,
    admission: Admission,
    progress: PartitionProgress,
    now_s: float,
    output: BatchOutput,
    has_crashed: bool,
) -> ProducerRecord | None:
    """The record for the decisions topic, if there is a new decision."""
    entry, answer = None, Answer()
    try:
        if has_crashed:
            answer["problem"] = CRASHED
        elif progress.journalled and (value := progress.earlier_answer(record.offset, admission.call_id)):
            answer["decision"] = orjson.loads(value)
        elif _was_read_before(record, progress):
            answer["wait_ms"] = 1  # its job may have ended since, and then nobody would give a lease back
        elif admission.kind == "call":
            answer = _admit(state, record, admission, now_s)
        elif "decision" in (answer := _route(state, record, admission, now_s)):
            entry = admission.call_id.encode(), orjson.dumps(answer["decision"]), ()
    except AlreadyAnswered:
        return None  # the runner's producer wrote the question twice
    except InvalidEvent as fault:
        answer["problem"] = fault.cause
    except Refusal as refusal:
        answer["problem"] = refusal.reason
    except Exception as error:
        state.dead_letters.add_own_fault(record, error, admission.call_id, output.journal)
        answer["problem"] = "internal_error"
    is_granted = holds_something(answer["decision"]) if "decision" in answer else not answer
    headers = admission.model_copy(update={"found": None, "is_granted": is_granted}).as_headers()
    tp = state.settings.cluster.topic("jobs"), record.partition
    output.jobs.setdefault(tp, []).append((admission.id.encode(), orjson.dumps(answer), headers))
    return entry


def _was_read_before(record: ConsumerRecord, progress: PartitionProgress) -> bool:
    """By an earlier owner, which went on to decide a later record. The times tell if the topic was made anew."""
    last = next(reversed(progress.journalled.values()), None)
    return last is not None and bool(record.timestamp / 1000 <= orjson.loads(last)["time"])


def _admit(state: WorkerState, record: ConsumerRecord, admission: Admission, now_s: float) -> Answer:
    if not isinstance(event := parse_event(record.value, REPORTS, Started), Started):
        return {"problem": "invalid_field"}
    wait_ms = state.engine.admit_call(event, admission.queue, now_s, record.partition)
    return {"wait_ms": wait_ms} if wait_ms else {}


def _route(state: WorkerState, record: ConsumerRecord, admission: Admission, now_s: float) -> Answer:
    engine, began_s, found = state.engine, time.perf_counter(), admission.found
    request, can_wait = parse_event(record.value, REQUESTS, Request), found is None or found.has_only_signals
    try:
        decision = engine.decide(
            request, now_s, record.partition, sent_s_of(record), can_wait, found, admission.queue
        )
    except NeedsJob as needed:
        job_header = waiting_job_header(record, needed, engine.policy.version)
        return {"job_header": job_header.model_dump_json(by_alias=True)}
    if must_wait(decision):
        return {"wait_ms": decision["retry_after_ms"]}
    decision["parent_id"] = admission.parent_id
    decision["source"] = state.sources.stamp(record.partition, record.offset, True)
    state.counters.add(decision, orjson.dumps(decision), time.perf_counter() - began_s)
    return {"decision": decision}
