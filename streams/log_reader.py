"""Reads stretches of topics outside any consumer group."""

from collections.abc import AsyncIterator

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition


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

    async def read(self, place: TopicPartition, start: int, end: int) -> AsyncIterator[list[ConsumerRecord]]:
        """Records from `start` up to `end`, in batches. `place` must have been passed to `bounds`."""
        if start >= end:
            return
        consumer = self._consumer
        consumer.pause(*consumer.assignment())
        consumer.seek(place, start)
        consumer.resume(place)
        # By position and not by the last record, because the last offsets may be transaction markers.
        while await consumer.position(place) < end:
            fetched = await consumer.getmany(place, timeout_ms=100, max_records=2000)
            if records := [record for record in fetched.get(place, ()) if record.offset < end]:
                yield records
        consumer.pause(place)
