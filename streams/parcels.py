"""Records on their way to Kafka."""

import time
from collections.abc import Sequence

import orjson
from aiokafka import ConsumerRecord
from aiokafka.errors import KafkaError, KafkaTimeoutError

DEAD_LETTER_VERSION = 1

Headers = Sequence[tuple[str, bytes]]
Record = tuple[bytes | None, bytes, Headers]  # key, value, headers
Parcels = dict[tuple[str, int], list[Record]]  # by topic and partition


def is_passing(error: BaseException) -> bool:
    """Whether Kafka may well do later what it has just failed to."""
    return isinstance(error, KafkaTimeoutError | TimeoutError) or (
        isinstance(error, KafkaError) and error.retriable
    )


def dead_letter(record: ConsumerRecord, cause: str, message: str, request_id: str | None) -> Record:
    """Says where the record is and never what it holds, which can be a prompt."""
    letter = {
        "type": "dead_letter",
        "version": DEAD_LETTER_VERSION,
        "time": time.time(),
        "cause": cause,
        "message": message,
        "topic": record.topic,
        "partition": record.partition,
        "offset": record.offset,
    }
    return None, orjson.dumps(letter if request_id is None else letter | {"request_id": request_id}), ()
