"""A Faust transport that hands agents whole batches.

Faust's own consumer spends two tasks and a pass of the event loop on each record. This one runs on the worker's
loop, and gives one batch to one agent at a time: requests, then completions, each a bounded slice, so that neither
backlog starves the other. Faust's acknowledgements are not used, because it also acknowledges events that it skipped
or whose agent raised.
"""

import asyncio
import logging
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import faust
from aiokafka import ConsumerRebalanceListener, TopicPartition
from faust.transport import consumer as faust_consumer
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, ConsumerMessage

from streams.kafka import internals
from streams.kafka.offsets import Offsets, OffsetTracker
from streams.kafka.records import is_transient
from streams.loop import first_error
from streams.tasks import cancel_until_done
from streams.worker.assignment import Assignment
from streams.worker.backlog import Backlog, Records
from streams.worker.partitions import AlignedAssignor, PartitionWatch
from streams.worker.progress import PartitionProgress
from streams.worker.state import WorkerState

log = logging.getLogger(__name__)

_STUCK_S = 5.0
_WATCH_S = 2.0


@dataclass(slots=True)
class Batch:
    """Records of one topic, in order within each partition."""

    assignment: Assignment
    records: Records
    handled: asyncio.Future[Offsets]  # each partition's next offset


class App(faust.App):  # type: ignore[misc]
    """Faust, with its defaults for slow pipelines overridden."""

    class BootStrategy(faust.App.BootStrategy):  # type: ignore[misc]
        enable_kafka_producer = False  # the outbox has its own, whose results it checks

    def __init__(self, state: WorkerState) -> None:
        internals.check_aiokafka()
        internals.check_faust(faust_consumer.Consumer)
        self.worker_state = state
        super().__init__(
            state.settings.group or state.settings.cluster.prefix,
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


@internals.without_record_delivery
class Consumer(faust_consumer.Consumer):  # type: ignore[misc]
    """Owns the group membership, and the one `Assignment` that is open, if any. It never calls up into the worker."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._state: WorkerState = self.app.worker_state
        settings = self._state.settings
        self.kafka = settings.cluster.group_consumer(
            self.app.conf.id,
            settings.session_timeout_s,
            # Faust's assignor keeps the same partition of both topics on one worker.
            partition_assignment_strategy=[AlignedAssignor(self.app.assignor, self._state)],
            # The fence counts on a silent member keeping its place for a session timeout, also in a rebalance.
            rebalance_timeout_ms=int(max(20, settings.session_timeout_s) * 1000),
            max_partition_fetch_bytes=256 * 1024,
        )
        # Set to an error that rejoining cannot mend. The worker then ends.
        self.failure: asyncio.Future[BaseException] = asyncio.Future()
        self._topics = [settings.cluster.topic("requests"), settings.cluster.topic("completions")]
        self._generation = -1
        self._assignment: Assignment | None = None
        self._handed_over: dict[int, PartitionProgress] = {}
        self._serving: asyncio.Task[None] | None = None
        self._closing: asyncio.Task[None] | None = None
        self._has_started = self._is_reading = self._is_leaving = False
        self._draining = asyncio.Lock()
        self._watch = PartitionWatch(self._state)
        self._fetching_since_s: dict[
            TopicPartition, float
        ] = {}  # when each partition last had records waiting

    def problem(self) -> str | None:
        """Why some partition that this worker should serve is not being served, or None if all are."""
        if (assignment := self._assignment) is None or not self._is_reading:
            return "It is joining the group, or restoring its partitions."
        # A standby has nothing to commit, and so no commit can confirm it.
        if not (
            assignment.offsets.is_confirmed if assignment.progress else internals.has_coordinator(self.kafka)
        ):
            return "The group's coordinator does not answer."
        if (since_s := assignment.outbox.writing_since_s) and time.monotonic() > since_s + _STUCK_S:
            return "Decisions cannot be written."
        for tp in self._fetching_since_s.keys() & self.kafka.assignment():
            if (
                time.time()
                > max(self._fetching_since_s[tp], (self.kafka.last_poll_timestamp(tp) or 0) / 1000) + _STUCK_S
            ):
                return f"Partition {tp.partition} of {tp.topic} cannot be read."
        return self._watch.problem

    async def watch_cluster(self) -> None:
        """Runs beside the app, from before it starts."""
        while True:
            await asyncio.sleep(_WATCH_S)
            if not self._has_started:
                continue
            if not self._is_reading:
                internals.raise_group_error(self.kafka)
            if self._watch.update(await internals.partition_counts(self.kafka, self._watch.topics())):
                internals.rejoin(self.kafka)

    def lag(self) -> dict[TopicPartition, int]:
        """Records that the broker held at the last fetch, and that are not finished."""
        finished = self._assignment.offsets.committable if self._assignment and self._is_reading else {}
        return {
            tp: max(0, (self.kafka.highwater(tp) or 0) - finished[tp])
            for tp in self.kafka.assignment() & finished.keys()
        }

    async def on_start(self) -> None:
        await self.kafka.start()
        self._has_started = True

    async def subscribe(self, topics: Iterable[str]) -> None:
        self.kafka.subscribe(list(topics), listener=_Rebalances(self))

    async def commit(self, *_: Any, **__: Any) -> bool:
        """Faust calls this every second."""
        return self._assignment is not None and await self._assignment.offsets.commit()

    async def before_rebalance(self, revoked: set[TP]) -> None:
        self.app.on_rebalance_start()
        await self.drain()
        await self.on_partitions_revoked(revoked)

    async def after_rebalance(self, assigned: set[TP]) -> None:
        previous, generation = self._generation, internals.generation(self.kafka)
        self._generation = self.app.consumer_generation_id = generation
        # If we missed a generation, another worker may have served our partitions meanwhile.
        unbroken = {tp.partition for tp in assigned} if generation == previous + 1 else set()
        kept = {partition: each for partition, each in self._handed_over.items() if partition in unbroken}
        self._handed_over = {}
        await self.on_partitions_assigned(assigned, generation)
        if self._is_leaving:
            return
        offsets = OffsetTracker(
            self.kafka.commit,
            lambda: internals.generation(self.kafka) == generation,
            self._state.settings.session_timeout_s,
        )
        self._assignment = Assignment(self._state, offsets, kept)
        # A task of its own, because no heartbeat is sent until this callback returns.
        self._serving = asyncio.create_task(self._serve(self._assignment))
        self._serving.add_done_callback(self._on_task_end)

    async def drain(self, is_leaving: bool = False) -> None:
        """Stop reading, finish what was read, commit it, and close the assignment."""
        self._is_leaving |= is_leaving
        async with self._draining:  # a stop can come during a rebalance
            assignment, was_reading, self._is_reading = self._assignment, self._is_reading, False
            if self._serving is not None:
                cancel_until_done(self._serving)
                await asyncio.wait([self._serving])
                self.app.flow_control.clear()
            if assignment is not None and was_reading:
                self._handed_over = await assignment.hand_over()
            self._close_assignment()

    def _close_assignment(self) -> None:
        if self._assignment is not None:
            self._closing = self._assignment.close()
        if self._serving is not None:
            cancel_until_done(self._serving)
        self._assignment, self._is_reading = None, False

    def _on_task_end(self, task: asyncio.Task[None]) -> None:
        """After a failed read or write, some work may not be in Kafka, so what is in memory cannot be trusted."""
        if task.cancelled() or (raised := task.exception()) is None:
            return
        self._close_assignment()
        if is_transient(error := first_error(raised)):
            log.warning(
                "Kafka failed with %s. Rejoining, and restoring from the journal.", type(error).__name__
            )
            internals.rejoin(self.kafka)
        elif not self.failure.done():
            self.failure.set_result(error)

    async def _serve(self, assignment: Assignment) -> None:
        committed = {tp: await self.kafka.position(tp) for tp in self.kafka.assignment()}
        marks = await internals.committed_metadata(self.kafka, committed)
        positions = await assignment.open(committed, marks, self._generation, self._on_task_end)
        for tp, offset in positions.items():
            self.kafka.seek(tp, offset)
        await self.can_resume_flow.wait()
        self._is_reading, self._fetching_since_s = True, dict.fromkeys(positions, time.time())
        backlog, deliver = Backlog(positions), partial(self._deliver, assignment)
        while True:
            await self._fetch(backlog)
            await assignment.outbox.wait_for_room()
            if positions:
                await assignment.offsets.wait_until_owner()
            assignment.between_batches(bool(backlog))
            for batch in filter(None, map(backlog.next_batch, self._topics)):
                if not assignment.guard.is_stepping:
                    backlog.remove(await deliver(batch))
                    continue
                for tp, records in batch.items():
                    backlog.remove(await assignment.step(tp, records, deliver))
            if backlog:
                await internals.let_clients_run()

    async def _fetch(self, backlog: Backlog) -> None:
        """aiokafka holds back its next fetch while it has records, so all are taken but those that lack room.

        Those stay with it, still compressed. Pausing their partition would make it drop them and fetch them again.
        """
        timeout_ms, wanted = 0 if backlog else 1000, backlog.with_room()
        while (wanted or not backlog) and (
            fetched := await self.kafka.getmany(
                *wanted, timeout_ms=timeout_ms, max_records=backlog.poll_records
            )
        ):
            timeout_ms, wanted = 0, backlog.with_room() if backlog.add(fetched) else wanted
        if (too_long := backlog.too_long()) != (paused := self.kafka.paused()):
            self.kafka.pause(*too_long - paused)
            self.kafka.resume(*paused - too_long)
        # A partition that has records waiting is not stuck, however long ago it was last fetched.
        self._fetching_since_s |= dict.fromkeys(backlog.waiting(), time.time())

    async def _deliver(self, assignment: Assignment, taken: Records) -> Offsets:
        batch, (tp, records) = Batch(assignment, taken, self.loop.create_future()), next(iter(taken.items()))
        await self.callback(
            ConsumerMessage(
                topic=tp.topic,
                partition=tp.partition,
                offset=records[-1].offset,
                timestamp=time.time(),
                timestamp_type=0,
                headers=None,
                key=None,
                value=batch,
                checksum=None,
                serialized_key_size=0,
                serialized_value_size=0,
                tp=TP(*tp),
                generation_id=self._generation,
            )
        )
        return await batch.handled

    async def on_stop(self) -> None:
        self._close_assignment()
        await asyncio.gather(self.kafka.stop(), *filter(None, [self._closing]))

    def assignment(self) -> set[TP]:
        return {TP(*tp) for tp in self.kafka.assignment()}

    def close(self) -> None:
        """Faust calls this for a rebalance during shutdown; `on_stop` follows."""


class Transport(driver.Transport):  # type: ignore[misc]
    Consumer = Consumer
