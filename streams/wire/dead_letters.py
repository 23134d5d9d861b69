"""Records that could not be handled. Nothing here repeats what a record holds, which can be a prompt."""

import logging
import time
from collections import Counter
from typing import Literal, NotRequired, TypedDict

import orjson
from aiokafka import ConsumerRecord

from streams.kafka.records import ProducerRecord, RecordsByPartition
from streams.logs import is_worth_logging, log_fault

log = logging.getLogger(__name__)

DEAD_LETTER_VERSION = 1


class DeadLetter(TypedDict):
    type: Literal["dead_letter"]
    """This is the kind of event."""
    version: int
    """This is the version of this format, which is 1."""
    time: float
    """This says when the dead letter was written, in epoch seconds."""
    cause: str
    """This is a stable code that says why the record could not be handled."""
    message: str
    """This is the cause as a sentence for a person. It names fields and rules, and never the values that were
    sent."""
    topic: str
    """This is the topic of the record."""
    partition: int
    """This is the partition of the record."""
    offset: int
    """This is the offset of the record."""
    request_id: NotRequired[str]
    """This is the record's request id, if that could be read."""


class DeadLetters:
    """Counts and logs dead letters, and adds each to the records that its caller will write."""

    def __init__(self, topic: str, counts: Counter[str]) -> None:
        self._tp, self._counts = (topic, 0), counts

    def add(
        self,
        record: ConsumerRecord,
        cause: str,
        message: str,
        request_id: str | None,
        outgoing: RecordsByPartition,
    ) -> None:
        self._counts[cause] += 1
        if is_worth_logging(seen := self._counts[cause]):
            tp = f"{record.topic}[{record.partition}]@{record.offset}"
            log.warning("Dead letter %s (%d so far) at %s: %s", cause, seen, tp, message)
        outgoing.setdefault(self._tp, []).append(dead_letter(record, cause, message, request_id))

    def add_own_fault(
        self, record: ConsumerRecord, error: Exception, request_id: str | None, outgoing: RecordsByPartition
    ) -> str:
        """Returns the dead letter's message."""
        message = f"route-selector failed on this event with {type(error).__name__}."
        log_fault(log, message, error)
        self.add(record, "internal_error", message, request_id, outgoing)
        return message


def dead_letter(record: ConsumerRecord, cause: str, message: str, request_id: str | None) -> ProducerRecord:
    fields: DeadLetter = {
        "type": "dead_letter",
        "version": DEAD_LETTER_VERSION,
        "time": time.time(),
        "cause": cause,
        "message": message,
        "topic": record.topic,
        "partition": record.partition,
        "offset": record.offset,
    }
    if request_id is not None:
        fields["request_id"] = request_id
    return None, orjson.dumps(fields), ()
