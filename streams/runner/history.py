"""What earlier jobs left in Kafka, which is the runner's only memory: their results, steps and pauses."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import aclosing, suppress

import orjson
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from selector.model.bounded import BoundedDict
from streams.kafka import internals
from streams.kafka.cluster import Cluster
from streams.kafka.log_reader import LogReader

log = logging.getLogger(__name__)

MAX_REMEMBERED = 100_000
_CLOCK_SKEW_S = 60.0
# A worker that died writes its last second's jobs again when it is back, however long that takes.
_MIN_READ = 1000
_MAX_SEARCHED = 20_000  # records, for one load
_BITS = 1024
JobName = tuple[str, int, int]  # the request's id, partition and offset


class JobHistory:
    """Owns the names of finished jobs. A job that is among them is never run again."""

    def __init__(self, cluster: Cluster, consumer: AIOKafkaConsumer) -> None:
        self._cluster, self._reader = cluster, LogReader(consumer)
        self._consumer = consumer
        self._lock = asyncio.Lock()
        # By the request's partition and offset: its id, and its result's offset.
        self._recent: BoundedDict[tuple[int, int], tuple[str, int]] = BoundedDict(MAX_REMEMBERED)
        # One queue can finish any number of jobs behind another's oldest. While a partition is being read after a
        # takeover, each of those is a bit, by its request's offset.
        self._earlier: dict[int, dict[int, int]] = {}
        self._known_until: dict[int, int] = {}  # by partition of the results topic

    def has_result(self, partition: int, offset: int) -> bool:
        """By the offset alone, which names another request if the requests topic was made anew."""
        block, bit = divmod(offset, _BITS)
        return (partition, offset) in self._recent or bool(
            self._earlier.get(partition, {}).get(block, 0) >> bit & 1
        )

    def is_finished(self, name: JobName) -> bool:
        found = self._recent.get(name[1:])
        return found[0] == name[0] if found else self.has_result(*name[1:])

    def result_offset(self, name: JobName) -> int | None:
        """Only for the last few results, whose replies may have been lost with their runner."""
        found = self._recent.get(name[1:])
        return found[1] if found and found[1] >= self._known_until.get(name[1], 0) - _MIN_READ else None

    def add(self, name: JobName, result_offset: int) -> None:
        self._recent.put_last(name[1:], (name[0], result_offset))
        self._known_until[name[1]] = max(result_offset + 1, self._known_until.get(name[1], 0))

    async def learn_finished(self, partition: int, job_offset: int) -> None:
        """Load the results from the time of the job at this offset on."""
        tp, first = (
            TopicPartition(self._cluster.topic("results"), partition),
            await self._first(partition, job_offset),
        )
        earlier = self._earlier[partition] = {}
        async with self._lock:
            held = (await self._reader.bounds([tp]))[tp]
            since = held.stop
            if first:
                since = (await self._reader.between([tp], first.timestamp / 1000 - _CLOCK_SKEW_S, None))[
                    tp
                ].start
            async for records in self._reader.read(
                tp, max(held.start, min(since, held.stop - _MIN_READ)), held.stop
            ):
                for record in records:
                    with suppress(ValueError, KeyError, TypeError):  # not one of ours
                        result = orjson.loads(record.value or b"")
                        block, bit = divmod(offset := result["source"]["offset"], _BITS)
                        self.add((result["request_id"], partition, offset), record.offset)
                        if record.offset >= since:
                            earlier[block] = earlier.get(block, 0) | 1 << bit
                await asyncio.sleep(0)  # heartbeats share this loop
            self._known_until[partition] = held.stop

    def forget_earlier(self, partition: int) -> None:
        self._earlier.pop(partition, None)

    async def has_unknown_results(self, partition: int) -> bool:
        tp = TopicPartition(self._cluster.topic("results"), partition)
        async with self._lock:
            return (await self._reader.bounds([tp]))[tp].stop > self._known_until.get(partition, 0)

    async def _first(self, partition: int, offset: int) -> ConsumerRecord | None:
        """The first record that the jobs topic still has, from this offset on."""
        tp = TopicPartition(self._cluster.topic("jobs"), partition)
        async with self._lock:
            start = (await self._reader.bounds([tp]))[tp].start
        return await self.read("jobs", partition, max(start, offset))

    async def read(self, kind: str, partition: int, offset: int) -> ConsumerRecord | None:
        tp = TopicPartition(self._cluster.topic(kind), partition)
        async with self._lock:
            # A caller's tool call id names the partition, and asking about one that does not exist would hang.
            if partition >= (await internals.partition_counts(self._consumer, [tp.topic])).get(tp.topic, 0):
                return None
            if offset not in (await self._reader.bounds([tp]))[tp]:
                return None
            async with aclosing(self._reader.read(tp, offset, offset + 1, batch=1)) as batches:
                return (await anext(batches, [None]))[0]

    async def load(
        self, partition: int, offsets: Sequence[int], room_bytes: int
    ) -> tuple[list[ConsumerRecord], int]:
        """The jobs topic's records at the first few of these rising offsets, and how many offsets that covers."""
        tp, wanted, found = TopicPartition(self._cluster.topic("jobs"), partition), set(offsets), []
        async with self._lock:
            if (start := (await self._reader.bounds([tp]))[tp].start) > offsets[0]:
                lost = sum(offset < start for offset in offsets)
                log.error(
                    "Kafka has deleted %d records of %s that were still needed. Raise its retention.",
                    lost,
                    tp.topic,
                )
                return [], lost
            end = min(offsets[-1], offsets[0] + _MAX_SEARCHED) + 1
            async with aclosing(self._reader.read(tp, offsets[0], end, batch=200)) as batches:
                async for records in batches:
                    for record in (record for record in records if record.offset in wanted):
                        found.append(record)
                        if (room_bytes := room_bytes - record.serialized_value_size) <= 0:
                            return found, sum(offset <= record.offset for offset in offsets)
        return found, sum(offset < end for offset in offsets)
