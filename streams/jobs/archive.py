"""What earlier jobs left in Kafka, which is the runner's only memory: their results and their pauses."""

import asyncio
from collections import OrderedDict
from contextlib import aclosing, suppress

import orjson
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from streams.log_reader import LogReader
from streams.settings import Cluster

MAX_REMEMBERED = 100_000
_CLOCK_SKEW_S = 60.0
# A worker that died writes its last second's jobs again when it is back, however long that takes.
_LEAST_READ = 1000
JobName = tuple[str, int, int]  # the request's id, partition and offset


class Archive:
    def __init__(self, cluster: Cluster, consumer: AIOKafkaConsumer) -> None:
        self._cluster, self._reader = cluster, LogReader(consumer)
        self._lock = asyncio.Lock()
        self.finished: OrderedDict[JobName, int] = OrderedDict()  # to its result's offset

    def note(self, name: JobName, offset: int) -> None:
        self.finished[name] = offset
        if len(self.finished) > MAX_REMEMBERED:
            self.finished.popitem(last=False)

    async def learn_finished(self, first: ConsumerRecord) -> None:
        """Read the results that this job, or any after it, may have had already."""
        place = TopicPartition(self._cluster.topic("results"), first.partition)
        async with self._lock:
            held = (await self._reader.bounds([place]))[place]
            since = (await self._reader.between([place], first.timestamp / 1000 - _CLOCK_SKEW_S, None))[place]
            start = max(held.start, min(since.start, held.stop - _LEAST_READ))
            async for records in self._reader.read(place, start, since.stop):
                for record in records:
                    with suppress(ValueError, KeyError, TypeError):  # not one of ours
                        result = orjson.loads(record.value or b"")
                        self.note(
                            (result["request_id"], place.partition, result["source"]["offset"]), record.offset
                        )

    async def read(self, kind: str, partition: int, offset: int) -> ConsumerRecord | None:
        place = TopicPartition(self._cluster.topic(kind), partition)
        async with self._lock:
            if offset not in (await self._reader.bounds([place]))[place]:
                return None
            async with aclosing(self._reader.read(place, offset, offset + 1, batch=1)) as batches:
                return (await anext(batches, [None]))[0]
