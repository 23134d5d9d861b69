"""How far a consumer group is behind, by the brokers' own account.

A consumer knows a partition's end only from its last fetch, so it cannot see the records pile up behind a partition
that it has stopped reading, and a frozen one reports nothing. Any process can ask the brokers instead.
"""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import aclosing, suppress
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError

from streams.errors import Failure
from streams.kafka import internals
from streams.kafka.cluster import Cluster
from streams.kafka.log_reader import LogReader
from streams.kafka.topics import connect

log = logging.getLogger(__name__)

LOOK_S = 5.0
_TIMEOUT_S = 15.0


class Lag(NamedTuple):
    records: int
    stalled_s: float  # for how long records have waited and the group's offset has not moved


class GroupLag:
    """Owns the last reading, which is empty while Kafka does not answer. It never joins the group."""

    def __init__(self, cluster: Cluster, group: str, topics: Sequence[str]) -> None:
        self.group = group
        self.by_partition: dict[TopicPartition, Lag] = {}
        self.is_up: bool | None = None  # None until the first look has ended
        self._cluster, self._topics = cluster, topics
        self._behind: dict[TopicPartition, tuple[int, float]] = {}  # the offset, and when it was first seen
        self._has_record: set[tuple[TopicPartition, int]] = set()

    async def run(self, stopping: asyncio.Event) -> None:
        while not stopping.is_set():
            try:
                async with connect(self._cluster) as admin, self._cluster.consumer() as consumer:
                    while not stopping.is_set():
                        async with asyncio.timeout(_TIMEOUT_S):
                            await self.look(admin, consumer)
                        await _wait(stopping)
            except (KafkaError, Failure, OSError) as error:
                if self.is_up is not False:
                    log.warning("Cannot read the group's lag (%s). Trying on.", type(error).__name__)
                self.by_partition, self.is_up = {}, False
                await _wait(stopping)

    async def look(self, admin: AIOKafkaAdminClient, consumer: AIOKafkaConsumer) -> None:
        counts, reader = await internals.partition_counts(consumer, self._topics), LogReader(consumer)
        if not (tps := [TopicPartition(topic, p) for topic, count in counts.items() for p in range(count)]):
            raise KafkaError("No broker knows the topics.")
        # The ends first, so that a record which comes between the two questions is not taken for lag.
        bounds = await reader.bounds(tps)
        committed = await admin.list_consumer_group_offsets(self.group, partitions=tps)
        now_s, lags, behind, has_record = time.monotonic(), {}, {}, set()
        for tp, held in bounds.items():
            offset = max(held.start, committed[tp].offset if tp in committed else 0)
            lags[tp] = Lag(max(0, held.stop - offset), 0.0)
            if offset >= held.stop:
                continue
            if (before := self._behind.get(tp)) is None or before[0] != offset:
                behind[tp] = offset, now_s
            elif (tp, offset) in self._has_record or await _holds_a_record(reader, tp, offset, held.stop):
                behind[tp], lags[tp] = before, Lag(held.stop - offset, now_s - before[1])
                has_record.add((tp, offset))
            else:
                behind[tp], lags[tp] = (offset, now_s), Lag(0, 0.0)
        self.by_partition, self._behind, self._has_record, self.is_up = lags, behind, has_record, True


async def _holds_a_record(reader: LogReader, tp: TopicPartition, start: int, end: int) -> bool:
    """The markers of transactions, and aborted records, take offsets that no consumer ever commits past."""
    async with aclosing(reader.read(tp, start, end, batch=1)) as batches:
        return await anext(batches, None) is not None


async def _wait(stopping: asyncio.Event) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(stopping.wait(), LOOK_S)
