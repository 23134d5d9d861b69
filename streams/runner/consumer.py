"""One consumer group on the jobs topic: sorts its records into queues, and commits only what has ended."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any, Protocol

from aiokafka import AIOKafkaProducer, ConsumerRebalanceListener, ConsumerRecord, TopicPartition
from aiokafka.errors import IllegalStateError, KafkaError

from streams.kafka import internals
from streams.kafka.cluster import SURELY_ACCEPTED_BYTES, Cluster
from streams.kafka.offsets import OffsetTracker
from streams.kafka.records import ProducerRecord, is_transient, size_of
from streams.runner.queues import JobQueues, Load, QueuedJob
from streams.tasks import cancel_until_done

_COMMIT_EVERY_S = 1.0
_PUBLISH_S = 5.0
_DRAIN_S = 10.0  # a call that outlasts this is paid for again, if its partition moves
_REJOIN_S = 5.0
_POLL_S = 0.02


class _NotSent(Exception):
    """Kafka is away, and the record is sure not to have been written."""


class Handler(Protocol):
    """What one group does with the topic's records."""

    def queue_of(self, record: ConsumerRecord) -> str | None:
        """None for a record that is no job of this group's, or is finished."""

    async def run(self, job: QueuedJob) -> float | None: ...

    async def gained(self, partition: int, offset: int) -> None:
        """Before the partition is read from this offset."""

    def caught_up(self, partition: int) -> None:
        """All that the partition held when it was gained has been read."""

    async def was_served_by_another(self, partition: int) -> bool:
        """For a partition that is assigned to this runner again."""


class JobConsumer(ConsumerRebalanceListener):  # type: ignore[misc]
    """Owns the partitions' positions and the fence. No commit passes a job that has not ended.

    A partition's jobs start only once it has been read to its end, since later records tell what earlier jobs have done.
    A rebalance waits briefly for single calls. Jobs of partitions that stay here run on, and the others are cancelled.
    """

    def __init__(
        self,
        cluster: Cluster,
        group: str,
        session_timeout_s: float,
        capacity: int,
        handler: Handler,
        load: Load,
    ) -> None:
        self.settled = asyncio.Event()
        self._cluster, self._topic, self._session_s = cluster, cluster.topic("jobs"), session_timeout_s
        self._handler = handler
        self._queues = JobQueues(capacity, handler.run, load, lambda: self._tracker.is_confirmed)
        self._consumer = cluster.group_consumer(
            group,
            session_timeout_s,
            # Commits renew the fence during a drain too, so the group must not go on without this runner any sooner.
            rebalance_timeout_ms=int(1000 * (_DRAIN_S + _PUBLISH_S + _REJOIN_S + session_timeout_s)),
            fetch_max_wait_ms=500 if cluster.fetch_wait_ms >= 100 else cluster.fetch_wait_ms,
        )
        self._next: dict[int, int] = {}
        self._tracker = self._new_tracker()
        self._producer: asyncio.Task[AIOKafkaProducer] | None = None
        self._writable: set[int] = set()
        self._became_writable = asyncio.Event()
        self._publishing: set[asyncio.Task[Any]] = set()
        self._preparing: list[asyncio.Task[None]] = []
        self._background: set[asyncio.Task[Any]] = set()
        self._is_closing = False

    def _new_tracker(self, generation: int | None = None) -> OffsetTracker:
        def is_member() -> bool:
            return internals.generation(self._consumer) == generation

        return OffsetTracker(self._consumer.commit, is_member, self._session_s)

    async def run(self) -> None:
        """Until it is cancelled, or a job's work raises."""
        self._consumer.subscribe([self._topic], listener=self)
        await self._consumer.start()
        self._in_background(asyncio.create_task(self._commit_regularly()))
        while not self._queues.error.done():
            if self._queues.is_full:
                await asyncio.sleep(0.5)
                continue
            for tp, records in (await self._consumer.getmany(timeout_ms=500, max_records=200)).items():
                for record in records:
                    if record.offset >= self._next.get(tp.partition, record.offset + 1):
                        self._next[tp.partition] = record.offset + 1
                        if (queue := self._handler.queue_of(record)) is not None:
                            self._queues.add(record, queue)
            await internals.let_clients_run()
        raise self._queues.error.result()

    def _in_background(self, task: asyncio.Task[Any]) -> None:
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        task.add_done_callback(self._queues.note_error)

    async def publish(
        self, kind: str, partition: int, record: ProducerRecord, is_wanted: Callable[[], bool]
    ) -> int | None:
        """Write through the fence, and return the offset. After a rebalance it asks again whether that is wanted."""
        task = asyncio.current_task()
        assert task is not None
        while True:
            while partition not in self._writable:
                self._became_writable.clear()
                await self._became_writable.wait()
            if not is_wanted():
                return None
            tracker = self._tracker
            self._publishing.add(task)
            try:
                return await self._write(self._cluster.topic(kind), partition, record, tracker)
            except _NotSent:
                await asyncio.sleep(_COMMIT_EVERY_S)
            except KafkaError:
                if not tracker.is_closed:
                    raise
            finally:
                self._publishing.discard(task)

    async def _write(self, topic: str, partition: int, record: ProducerRecord, tracker: OffsetTracker) -> int:
        key, value, headers = record
        # A record that the broker refuses leaves a gap in its producer's sequence, and later writes then fail.
        is_large, producer, sent = size_of(record) > SURELY_ACCEPTED_BYTES, None, None
        try:
            producer = await (self._start_producer(tracker) if is_large else self._shared_producer(tracker))
            sent = await producer.send(topic, value, key, partition, headers=list(headers))
            return int((await sent).offset)
        except KafkaError as error:
            if sent is None and is_transient(error):
                raise _NotSent from error
            raise
        finally:
            if is_large and producer:
                self._in_background(asyncio.create_task(_stop(producer)))

    async def _shared_producer(self, tracker: OffsetTracker) -> AIOKafkaProducer:
        if self._producer is None or (self._producer.done() and self._producer.exception()):
            self._producer = asyncio.create_task(self._start_producer(tracker))
        return await asyncio.shield(self._producer)

    async def _start_producer(self, tracker: OffsetTracker) -> AIOKafkaProducer:
        producer = internals.fence(self._cluster.producer(max_batch_size=65_536), tracker.wait_until_owner)
        try:
            await producer.start()
        except KafkaError:
            await _stop(producer)
            raise
        return producer

    def _end_generation(self) -> None:
        self._tracker.close()
        if (starting := self._producer) is not None:
            self._producer = None

            async def stop() -> None:
                with suppress(KafkaError):
                    await _stop(await starting)

            self._in_background(asyncio.create_task(stop()))

    async def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        self.settled.clear()
        for task in self._preparing:
            cancel_until_done(task)
        self._queues.open_partitions.clear()
        if self._tracker.is_confirmed:
            if calls := [task for task, job in self._queues.running().items() if job.drains]:
                await asyncio.wait(calls, timeout=_DRAIN_S)
            self._writable.clear()
            if self._publishing:
                await asyncio.wait(self._publishing, timeout=_PUBLISH_S)
        self._writable.clear()
        await self._commit()
        self._end_generation()

    async def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        tps = list(assigned)
        self._consumer.pause(*tps)
        self._tracker = self._new_tracker(internals.generation(self._consumer))
        await self._drop(self._next.keys() - {tp.partition for tp in tps})
        self._preparing = [asyncio.create_task(self._prepare(tp)) for tp in tps]
        for task in self._preparing:
            self._in_background(task)
        self.settled.set()

    async def _drop(self, partitions: Iterable[int]) -> None:
        cancelled = []
        for partition in list(partitions):
            del self._next[partition]
            cancelled += self._queues.drop(partition)
        if cancelled:
            await asyncio.wait(cancelled, timeout=_PUBLISH_S)

    async def _prepare(self, tp: TopicPartition) -> None:
        """The two parts are tried again apart, since only before any reading is the position the committed offset."""
        with suppress(IllegalStateError):  # another rebalance has begun
            await _until_done(lambda: self._take_over(tp))
            await _until_done(lambda: self._catch_up(tp))

    async def _take_over(self, tp: TopicPartition) -> None:
        consumer, partition = self._consumer, tp.partition
        if partition in self._next and await self._handler.was_served_by_another(partition):
            consumer.pause(tp)
            await self._drop([partition])
        if partition not in self._next:
            await self._handler.gained(partition, start := await consumer.position(tp))
            self._next[partition] = start
        consumer.seek(tp, self._next[partition])
        consumer.resume(tp)

    async def _catch_up(self, tp: TopicPartition) -> None:
        consumer, partition = self._consumer, tp.partition
        await self._commit()  # which opens the fence
        self._writable.add(partition)
        self._became_writable.set()
        end = (await consumer.end_offsets([tp]))[tp]
        while await consumer.position(tp) < end:
            if self._queues.is_full and not self._is_closing:
                self._queues.open(partition)  # nothing more can be read until some jobs have ended
            await asyncio.sleep(_POLL_S)
        self._handler.caught_up(partition)
        if not self._is_closing:
            self._queues.open(partition)

    async def _commit_regularly(self) -> None:
        while True:
            await asyncio.sleep(min(_COMMIT_EVERY_S, self._session_s / 4))
            await self._commit()

    async def _commit(self) -> None:
        offsets = self._next | self._queues.lowest_offsets()
        self._tracker.committable = {TopicPartition(self._topic, p): offset for p, offset in offsets.items()}
        if await self._tracker.commit():
            self._queues.look_again()  # they stand still while the fence is shut

    async def close(self, grace_s: float) -> None:
        """Call once `run` has ended. Jobs that outlast the grace stay uncommitted."""
        self._is_closing = True
        self._queues.open_partitions.clear()
        if running := [task for task in self._queues.running() if not task.done()]:
            await asyncio.wait(running, timeout=grace_s)
        await self._commit()
        for task in self._background:
            cancel_until_done(task)
        await self._drop(self._next)
        self._end_generation()
        await self._consumer.stop()
        await asyncio.gather(*self._background, return_exceptions=True)


async def _until_done(work: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            return await work()
        except (KafkaError, TimeoutError) as error:
            if not is_transient(error):
                raise
            await asyncio.sleep(_COMMIT_EVERY_S)


async def _stop(producer: AIOKafkaProducer) -> None:
    with suppress(KafkaError):
        await producer.stop()
