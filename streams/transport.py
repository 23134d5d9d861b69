"""A Faust transport that hands agents whole batches. It uses private parts of Faust and aiokafka.

Faust's own consumer spends two tasks and a loop turn on each record. This one runs on the
worker's loop, and gives one batch to one agent at a time: requests, then completions, each a
bounded slice, so that neither backlog starves the other.

An offset is committed only after `Batch.finish`. Faust's acknowledgements are not used, because
it also acknowledges events that it skipped or whose agent raised.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import faust
from aiokafka import ConsumerRebalanceListener, ConsumerRecord, TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError, KafkaError
from faust.transport import consumer as faust_consumer
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, ConsumerMessage

from streams.settings import WorkerSettings

log = logging.getLogger(__name__)

RECORDS_PER_TURN = 512
_PAUSE_ABOVE_RECORDS = 1024
# A fetch or a write takes about this many passes of the loop between one wait for the network and the next.
_PASSES_PER_TURN = 12
Offsets = dict[TopicPartition, int]


@dataclass(slots=True)
class Batch:
    """Records of one topic, in order within each partition."""

    records: Mapping[int, list[ConsumerRecord]]
    # Call once everything that the records caused is safely in Kafka, in the order of the batches.
    finish: Callable[[], None]
    handled: asyncio.Future[None]


class Host(Protocol):
    """What the transport needs from the worker."""

    settings: WorkerSettings

    async def take_over(self, committed: Offsets, kept: set[int]) -> Offsets:
        """Prepare to serve these partitions, and say where to read. `kept` were ours without a break."""

    async def hand_over(self, was_serving: bool) -> bool:
        """Finish all work before a rebalance. False if the partitions' state had to be dropped."""

    async def wait_for_room(self) -> None: ...

    def lose(self, error: BaseException) -> None:
        """Reading failed. The host starts over, or ends the process."""


class App(faust.App):  # type: ignore[misc]
    """Faust with every default that was made for slow pipelines set on purpose."""

    class BootStrategy(faust.App.BootStrategy):  # type: ignore[misc]
        enable_kafka_producer = False  # the outbox has its own, whose results it checks

    def __init__(self, host: Host) -> None:
        self.host = host
        super().__init__(
            host.settings.group or host.settings.cluster.prefix,
            loop=asyncio.get_running_loop(),
            broker="batched://unused",
            store="memory://",
            web_enabled=False,
            topic_disable_leader=True,
            topic_allow_declare=False,
            stream_recovery_delay=0.0,
            broker_commit_interval=1.0,
        )

    async def on_first_start(self) -> None:
        """Faust would make a data directory. Kafka is our only store."""

    def batch_topic(self, name: str) -> Any:
        return self.topic(name, schema=_BatchSchema(), acks=False)


class _BatchSchema(faust.Schema):  # type: ignore[misc]
    def loads_key(self, app: Any, message: Any, **_: Any) -> None:
        return None

    def loads_value(self, app: Any, message: Any, **_: Any) -> Any:
        return message.value


class _Rebalances(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, consumer: "Consumer") -> None:
        self._consumer = consumer

    async def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        await self._consumer.before_rebalance({TP(*tp) for tp in revoked})

    async def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        await self._consumer.after_rebalance({TP(*tp) for tp in assigned})


class Consumer(faust_consumer.Consumer):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.host: Host = self.app.host
        settings = self.host.settings
        self.kafka = settings.cluster.consumer(
            group_id=self.app.conf.id,
            # Faust's assignor keeps the same partition of both topics on one worker.
            partition_assignment_strategy=[self.app.assignor],
            session_timeout_ms=int(settings.session_timeout_s * 1000),
            request_timeout_ms=int(settings.session_timeout_s * 1000) + 25_000,
            rebalance_timeout_ms=20_000,
            heartbeat_interval_ms=500,
            max_partition_fetch_bytes=256 * 1024,
        )
        self._topics = [settings.cluster.topic("requests"), settings.cluster.topic("completions")]
        self._generation = -1
        self._serving: asyncio.Task[None] | None = None
        self._finished: Offsets = {}
        self._reading = False
        self._session_s = settings.session_timeout_s
        self._owner_until_s = 0.0
        self._confirmed = asyncio.Event()
        self._committing = asyncio.Lock()
        self._in_touch = True

    def is_consuming(self) -> bool:
        if not self._finished:  # a standby, which has nothing to commit
            return self._reading and self.kafka._coordinator.coordinator_id is not None
        return self._reading and self._in_touch and time.time() < self._owner_until_s

    def lag(self) -> dict[TopicPartition, int]:
        """Records that the broker held at the last fetch, and that are not finished."""
        places = self.kafka.assignment() & self._finished.keys() if self._reading else ()
        return {tp: max(0, (self.kafka.highwater(tp) or 0) - self._finished[tp]) for tp in places}

    async def wait_until_owner(self) -> None:
        """The fence. A commit that the coordinator accepts proves our place in the group for one session
        timeout. A worker that was frozen or cut off for longer writes nothing until it has new proof."""
        while time.time() >= self._owner_until_s:
            self._confirmed.clear()
            await self._confirmed.wait()

    def start_over(self) -> None:
        if self._serving is not None:
            self._serving.cancel()
        self._reading, self._finished = False, {}
        self.kafka._coordinator.request_rejoin()

    async def on_start(self) -> None:
        await self.kafka.start()

    async def subscribe(self, topics: Iterable[str]) -> None:
        self.kafka.subscribe(list(topics), listener=_Rebalances(self))

    async def before_rebalance(self, revoked: set[TP]) -> None:
        self.app.on_rebalance_start()
        await self.drain()
        await self.on_partitions_revoked(revoked)

    async def after_rebalance(self, assigned: set[TP]) -> None:
        previous, self._generation = self._generation, self.kafka._coordinator.generation
        # If we missed a generation, another worker may have served our partitions meanwhile.
        unbroken = self._generation == previous + 1
        self._finished = {tp: offset for tp, offset in self._finished.items() if unbroken and tp in assigned}
        self.app.consumer_generation_id = self._generation
        await self.on_partitions_assigned(assigned, self._generation)
        # A task of its own, because no heartbeat is sent until this callback returns.
        self._serving = asyncio.create_task(self._serve())

    async def drain(self) -> None:
        """Stop reading, finish what was read, and commit it."""
        was_reading, self._reading = self._reading, False
        if (serving := self._serving) is None:
            return
        self._serving = None
        serving.cancel()
        await asyncio.wait([serving])
        self.app.flow_control.clear()
        if await self.host.hand_over(was_reading and self._is_member()):
            await self.commit()
        else:
            self._finished = {}

    def _is_member(self) -> bool:
        return bool(self.kafka._coordinator.generation == self._generation)

    async def commit(self, *_: Any, **__: Any) -> bool:
        """Faust calls this every second. It commits even when nothing moved, for the fence's sake."""
        async with self._committing:  # so that an older commit cannot land after a newer
            if not self._finished or not self._is_member():
                return False
            # The wall clock, because the monotonic one stands still while a machine is suspended.
            asked_s = time.time()
            try:
                async with asyncio.timeout(self._session_s / 2):
                    await self.kafka.commit(dict(self._finished))
            except (KafkaError, TimeoutError) as error:
                if self._in_touch and not isinstance(error, CommitFailedError | IllegalStateError):
                    log.warning("Cannot commit to Kafka (%s). Trying on.", type(error).__name__)
                    self._in_touch = False
                return False
            if not self._in_touch:
                log.warning("Kafka takes commits again.")
            self._in_touch = True
            if self._is_member():
                self._owner_until_s = asked_s + 0.9 * self._session_s
                self._confirmed.set()
            return self._is_member()

    async def _serve(self) -> None:
        try:
            kept = {tp.partition for tp in self._finished}
            committed = {tp: await self.kafka.position(tp) for tp in self.kafka.assignment()} | self._finished
            self._finished = dict(committed)
            await self.commit()
            positions = await self.host.take_over(committed, kept)
            for tp, offset in positions.items():
                self.kafka.seek(tp, offset)
            self._finished.update(positions)
            await self.can_resume_flow.wait()
            self._reading = True
            await self._read({tp: [] for tp in committed})
        except Exception as error:
            self.host.lose(error)

    async def _read(self, backlog: dict[TopicPartition, list[ConsumerRecord]]) -> None:
        paused: set[TopicPartition] = set()
        while True:
            # aiokafka fetches nothing more while it holds records, so all are taken and queued here.
            fetched = await self.kafka.getmany(timeout_ms=0 if any(backlog.values()) else 1000)
            for tp, records in fetched.items():
                backlog[tp] += records
            full = {tp for tp, records in backlog.items() if len(records) > _PAUSE_ABOVE_RECORDS}
            if full != paused:
                self.kafka.pause(*full - paused)
                self.kafka.resume(*paused - full)
                paused = full
            await self.host.wait_for_room()
            if backlog:
                await self.wait_until_owner()
            for topic in self._topics:
                if waiting := [tp for tp, records in backlog.items() if records and tp.topic == topic]:
                    share = max(1, RECORDS_PER_TURN // len(waiting))
                    taken = {tp: backlog[tp][:share] for tp in waiting}
                    for tp in waiting:
                        del backlog[tp][:share]
                    await self._deliver(taken)
            if any(backlog.values()):
                # Otherwise each of those passes would wait behind a whole batch.
                for _ in range(_PASSES_PER_TURN):
                    await asyncio.sleep(0)

    async def _deliver(self, taken: dict[TopicPartition, list[ConsumerRecord]]) -> None:
        ends = {tp: records[-1].offset + 1 for tp, records in taken.items()}
        by_partition = {tp.partition: records for tp, records in taken.items()}
        batch = Batch(by_partition, partial(self._finished.update, ends), self.loop.create_future())
        tp = TP(*next(iter(taken)))
        await self.callback(
            ConsumerMessage(
                topic=tp.topic,
                partition=tp.partition,
                offset=ends[tp] - 1,
                timestamp=time.time(),
                timestamp_type=0,
                headers=None,
                key=None,
                value=batch,
                checksum=None,
                serialized_key_size=0,
                serialized_value_size=0,
                tp=tp,
                generation_id=self._generation,
            )
        )
        await batch.handled

    async def on_stop(self) -> None:
        await self.kafka.stop()

    def assignment(self) -> set[TP]:
        return {TP(*tp) for tp in self.kafka.assignment()}

    def close(self) -> None:
        """Faust calls this for a rebalance during shutdown; `on_stop` follows."""

    async def _idle(self, *_: Any, **__: Any) -> None:
        """Faust's per-record fetching, seeking and waiting: `_serve` and `drain` do that work."""

    _drain_messages = perform_seek = wait_empty = _idle


# The rest of Faust's consumer interface serves tables and per-record delivery, which never run here.
Consumer.__abstractmethods__ = frozenset()


class Transport(driver.Transport):  # type: ignore[misc]
    Consumer = Consumer
