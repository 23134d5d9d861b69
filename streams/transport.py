"""A Faust transport that hands agents whole batches. Every private hook of Faust is in this file.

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
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import faust
from aiokafka import ConsumerRebalanceListener, ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError
from faust.transport import consumer as faust_consumer
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, ConsumerMessage

from streams.settings import WorkerSettings

log = logging.getLogger(__name__)

RECORDS_PER_TURN = 512
_PAUSE_ABOVE_RECORDS = 4096
_COMMIT_TIMEOUT_S = 2.0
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

    async def hand_over(self) -> bool:
        """Finish all work before a rebalance. False if some of it was lost."""

    async def wait_for_room(self) -> None: ...

    def fail(self, error: BaseException) -> None: ...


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
        self.consuming = False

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
        self.consuming = False
        if (serving := self._serving) is not None:
            self._serving = None
            serving.cancel()
            await asyncio.wait([serving])
            self.app.flow_control.clear()
        if await self.host.hand_over():
            await self.commit()
        else:
            self._finished = {}

    async def commit(self, *_: Any, **__: Any) -> bool:
        if not self._finished or self.kafka._coordinator.generation != self._generation:
            return False
        with suppress(KafkaError, TimeoutError):  # Faust calls again in a second
            await asyncio.wait_for(self.kafka.commit(dict(self._finished)), _COMMIT_TIMEOUT_S)
            return True
        return False

    async def _serve(self) -> None:
        try:
            kept = {tp.partition for tp in self._finished}
            committed = {tp: await self.kafka.position(tp) for tp in self.kafka.assignment()} | self._finished
            for tp, offset in (await self.host.take_over(committed, kept)).items():
                self.kafka.seek(tp, offset)
            self._finished = committed
            await self.can_resume_flow.wait()
            self.consuming = True
            await self._read({tp: [] for tp in committed})
        except Exception as error:
            self.host.fail(error)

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
            for topic in self._topics:
                if waiting := [tp for tp, records in backlog.items() if records and tp.topic == topic]:
                    share = max(1, RECORDS_PER_TURN // len(waiting))
                    taken = {tp: backlog[tp][:share] for tp in waiting}
                    for tp in waiting:
                        del backlog[tp][:share]
                    await self._deliver(taken)

    async def _deliver(self, taken: dict[TopicPartition, list[ConsumerRecord]]) -> None:
        ends = {tp: records[-1].offset + 1 for tp, records in taken.items()}
        by_partition = {tp.partition: records for tp, records in taken.items()}
        batch = Batch(by_partition, partial(self._finished.update, ends), self.loop.create_future())
        tp = TP(*next(iter(taken)))
        await self.callback(
            ConsumerMessage(
                *tp,
                ends[tp] - 1,
                time.time(),
                0,
                None,
                None,
                batch,
                None,
                0,
                0,
                tp,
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
