"""Records that could not be handled. Nothing here repeats what a record holds, which can be a prompt."""

import logging
import time
import traceback
from collections import Counter

import orjson
from aiokafka import ConsumerRecord

from streams.parcels import Parcels, Record

log = logging.getLogger(__name__)

DEAD_LETTER_VERSION = 1


class DeadLetters:
    def __init__(self, topic: str, counts: Counter[str]) -> None:
        self._place, self._counts = (topic, 0), counts

    def add(
        self, record: ConsumerRecord, cause: str, message: str, request_id: str | None, parcels: Parcels
    ) -> None:
        self._counts[cause] += 1
        if (seen := self._counts[cause]).bit_count() == 1:
            place = f"{record.topic}[{record.partition}]@{record.offset}"
            log.warning("Dead letter %s (%d so far) at %s: %s", cause, seen, place, message)
        parcels.setdefault(self._place, []).append(letter(record, cause, message, request_id))

    def add_own_fault(
        self, record: ConsumerRecord, error: Exception, request_id: str | None, parcels: Parcels
    ) -> str:
        """Returns the letter's message."""
        message = f"route-selector failed on this event with {type(error).__name__}."
        log_fault(message, error)
        self.add(record, "internal_error", message, request_id, parcels)
        return message


def log_fault(message: str, error: Exception) -> None:
    """The exception's own text is left out, since it could quote the event."""
    log.error("%s\n%s", message, "".join(traceback.format_tb(error.__traceback__)))


def letter(record: ConsumerRecord, cause: str, message: str, request_id: str | None) -> Record:
    fields = {
        "type": "dead_letter",
        "version": DEAD_LETTER_VERSION,
        "time": time.time(),
        "cause": cause,
        "message": message,
        "topic": record.topic,
        "partition": record.partition,
        "offset": record.offset,
    }
    return None, orjson.dumps(fields if request_id is None else fields | {"request_id": request_id}), ()
