"""Records on their way to Kafka."""

import asyncio
from collections.abc import Sequence

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError, KafkaTimeoutError

Headers = Sequence[tuple[str, bytes]]
ProducerRecord = tuple[bytes | None, bytes, Headers]  # key, value, headers
RecordsByPartition = dict[tuple[str, int], list[ProducerRecord]]  # by topic and partition


def size_of(record: ProducerRecord) -> int:
    key, value, headers = record
    return len(key or b"") + len(value) + sum(len(text or b"") for _, text in headers)


def is_transient(error: BaseException) -> bool:
    """Whether Kafka may well do later what it has just failed to."""
    return isinstance(error, KafkaTimeoutError | TimeoutError) or (
        isinstance(error, KafkaError) and error.retriable
    )


async def write(producer: AIOKafkaProducer, outgoing: RecordsByPartition) -> dict[tuple[str, int], int]:
    """Write in order within each partition. Once all is acknowledged, return where each last batch begins."""
    acknowledgements = []
    for (topic, partition), records in outgoing.items():
        batch = producer.create_batch()
        for key, value, headers in records:
            if batch.append(timestamp=None, key=key, value=value, headers=headers or []) is None:
                acknowledgements.append(await producer.send_batch(batch, topic, partition=partition))
                batch = producer.create_batch()
                batch.append(timestamp=None, key=key, value=value, headers=headers or [])
        acknowledgements.append(await producer.send_batch(batch, topic, partition=partition))
    return {(each.topic, each.partition): each.offset for each in await asyncio.gather(*acknowledgements)}
