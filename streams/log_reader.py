"""Reads stretches of topics outside any consumer group."""

from collections.abc import AsyncGenerator

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from streams.errors import Failure
from streams.settings import Cluster
from streams.topics import connect, partition_counts


async def places_of(cluster: Cluster, topic: str) -> list[TopicPartition]:
    async with connect(cluster) as admin:
        counts = await partition_counts(admin, [topic]) if topic in await admin.list_topics() else {}
    if not counts:
        raise Failure(
            f"The topic {topic} does not exist. A worker makes its topics when it starts; is --topic-prefix right?"
        )
    return [TopicPartition(topic, partition) for partition in range(counts[topic])]


class LogReader:
    def __init__(self, consumer: AIOKafkaConsumer) -> None:
        self._consumer = consumer

    async def bounds(self, places: list[TopicPartition]) -> dict[TopicPartition, range]:
        """The offsets that each partition holds now."""
        self._consumer.assign(places)
        self._consumer.pause(*places)
        firsts, ends = (
            await self._consumer.beginning_offsets(places),
            await self._consumer.end_offsets(places),
        )
        return {place: range(firsts[place], ends[place]) for place in places}

    async def between(
        self, places: list[TopicPartition], since_s: float | None, until_s: float | None
    ) -> dict[TopicPartition, range]:
        """As `bounds`, narrowed to a stretch of record time."""
        held = await self.bounds(places)

        async def offsets(at_s: float | None, default: str) -> dict[TopicPartition, int]:
            if at_s is None:
                return {place: getattr(held[place], default) for place in places}
            found = await self._consumer.offsets_for_times(dict.fromkeys(places, max(0, int(at_s * 1000))))
            return {p: min(found[p].offset, held[p].stop) if found.get(p) else held[p].stop for p in places}

        starts, stops = await offsets(since_s, "start"), await offsets(until_s, "stop")
        return {place: range(starts[place], stops[place]) for place in places}

    async def read(
        self, place: TopicPartition, start: int, end: int, batch: int = 2000
    ) -> AsyncGenerator[list[ConsumerRecord]]:
        """Records from `start` up to `end`, in batches. `place` must have been passed to `bounds`."""
        if start >= end:
            return
        consumer = self._consumer
        consumer.pause(*consumer.assignment())
        consumer.seek(place, start)
        consumer.resume(place)
        # By position and not by the last record, because the last offsets may be transaction markers.
        while await consumer.position(place) < end:
            fetched = await consumer.getmany(place, timeout_ms=100, max_records=batch)
            if records := [record for record in fetched.get(place, ()) if record.offset < end]:
                yield records
        consumer.pause(place)
