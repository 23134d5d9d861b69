"""The partitions that a worker serves between two rebalances, and all that lasts only as long."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from aiokafka import ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError

from streams.errors import Failure
from streams.kafka.offsets import Offsets, OffsetTracker
from streams.kafka.records import RecordsByPartition
from streams.rights import missing_right, naming_missing_right
from streams.tasks import cancel_until_done
from streams.worker.backlog import Records
from streams.worker.completions import apply_completions
from streams.worker.crash_guard import CRASHED, CRASHED_MESSAGE, CrashGuard
from streams.worker.outbox import Outbox
from streams.worker.progress import PartitionProgress
from streams.worker.recovery import Checkpointer, restore
from streams.worker.repeats import JournalLookups
from streams.worker.requests import RequestHandler
from streams.worker.state import WorkerState
from streams.worker.write_order import BatchOutput

log = logging.getLogger(__name__)

_FLUSH_S = 3.5
_PEERS_S = 5.0
# A batch ends after about this long, so that heartbeats, commits and the other partitions get their turn.
_BATCH_S = 0.1


class Assignment:
    """Owns the partitions' progress, their offsets, the outbox and the checkpoint task.

    One is made when partitions are assigned, and closed when they are revoked or a write fails. Once closed, it
    writes no journal record and commits nothing. The next assignment inherits `progress` only
    if `hand_over` finished all its work.
    """

    def __init__(
        self, state: WorkerState, offsets: OffsetTracker, kept: dict[int, PartitionProgress]
    ) -> None:
        self.offsets, self.progress = offsets, kept
        self.outbox = Outbox(
            state.settings.cluster, offsets.wait_until_owner, state.counters.undelivered_replies
        )
        self._state = state
        self._topics = state.settings.cluster.topic("requests"), state.settings.cluster.topic("completions")
        self._requests = RequestHandler(state)
        self._checkpointer = Checkpointer(state, self.progress, self.outbox, offsets.commit)
        self._lookups = JournalLookups(state.settings.cluster, self._send_replies)
        self.guard = CrashGuard({})
        self._checkpointing: asyncio.Task[None] | None = None
        self._tasks: list[asyncio.Task[None]] = []

    async def open(
        self,
        committed: Offsets,
        marks: Mapping[TopicPartition, str],
        generation: int,
        on_end: Callable[[asyncio.Task[None]], None],
    ) -> Offsets:
        """Restore the partitions that were not kept, and return where to read. `on_end` hears of a failed task."""
        state, progress, (requests, completions) = self._state, self.progress, self._topics

        def start(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
            self._tasks.append(task := asyncio.create_task(work))
            task.add_done_callback(on_end)
            return task

        self.guard = CrashGuard(marks)
        self.offsets.committable.update(committed | self._positions())
        self.offsets.marks = self.guard.marks_while_restoring()
        await self.offsets.commit()
        partitions = await self._aligned_partitions(committed)
        state.exchange.pause(progress)
        state.engine.own(progress)
        gained = {
            partition: PartitionProgress(committed[requests, partition], committed[completions, partition])
            for partition in partitions - progress.keys()
        }
        await self.outbox.start()
        start(self.outbox.run())
        start(self._lookups.run())
        if gained:
            state.exchange.claim(gained)
            self.outbox.post(await restore(state, gained, self.guard.suspects_completions), lambda: None)
            progress.update(gained)
            # At once, so that there is always a checkpoint that says where the journal's tail begins.
            with naming_missing_right("WRITE"):
                await self._checkpointer.save()
        self.offsets.marks = self.guard.marks()
        state.engine.own(partitions)
        if state.shadow:
            state.shadow.engine.own(partitions)
        state.warn_of_worker_limits()
        state.exchange.serve(state.partition_count, generation)
        await self._wait_for_peers()
        self._checkpointing = start(self._checkpoint_regularly())
        log.info("Serving partitions %s.", sorted(partitions))
        self.offsets.committable.update(positions := self._positions())
        return positions

    def handle_requests(self, batch: Records) -> Offsets:
        """Returns each partition's next offset. Slow records can leave a part of the batch for later."""
        return self._handle(batch, self._requests.handle)

    def handle_completions(self, batch: Records) -> Offsets:
        return self._handle(batch, partial(apply_completions, self._state))

    def _handle(
        self,
        batch: Records,
        handle: Callable[[list[ConsumerRecord], PartitionProgress, float, BatchOutput, float], None],
    ) -> Offsets:
        now_s, output = time.time(), BatchOutput()
        for tp, records in batch.items():
            handle(
                records,
                self.progress[tp.partition],
                now_s,
                output,
                time.perf_counter() + _BATCH_S / len(batch),
            )
        return self._post(output, batch)

    def _post(self, output: BatchOutput, tps: Iterable[TopicPartition]) -> Offsets:
        ends = {tp: self._position(tp) for tp in tps}
        self.outbox.post(output, partial(self.offsets.committable.update, ends))
        if output.old_repeats:
            self._lookups.add(output.old_repeats)
        return ends

    def _send_replies(self, replies: RecordsByPartition) -> None:
        self.outbox.post(BatchOutput(replies=replies), lambda: None)

    async def step(
        self,
        tp: TopicPartition,
        records: list[ConsumerRecord],
        deliver: Callable[[Records], Awaitable[Offsets]],
    ) -> Offsets:
        """After a crash: take some of these records under a mark of their own, and finish them."""
        step = self.guard.step(tp, records[0].offset)
        self.offsets.marks[tp] = step.mark
        while not await self.offsets.commit():
            await asyncio.sleep(0.1)
        if step.action == "handle":
            ends = await deliver({tp: records[: step.records]})
        else:
            ends = self._set_aside(tp, records[0], may_read=step.action == "give_up")
        self.guard.passed(tp, ends[tp])
        self.offsets.marks = self.guard.marks()
        await (self.outbox.flush() if step.action == "handle" else self._checkpoint())
        return ends

    def _set_aside(self, tp: TopicPartition, record: ConsumerRecord, may_read: bool) -> Offsets:
        output, progress = BatchOutput(), self.progress[tp.partition]
        is_request = tp.topic == self._topics[0]
        if is_request and may_read:
            self._requests.give_up(record, progress, time.time(), output)
        else:
            self._state.dead_letters.add(record, CRASHED, CRASHED_MESSAGE, None, output.journal)
            setattr(progress, "requests" if is_request else "completions", record.offset + 1)
        return self._post(output, [tp])

    def between_batches(self, has_backlog: bool) -> None:
        if self.guard.tick(time.monotonic(), has_backlog):
            self.offsets.marks = {}

    async def hand_over(self) -> dict[int, PartitionProgress]:
        """Once reading has stopped: write all, checkpoint and commit. Returns no progress if a write is missing."""
        if self._checkpointing:
            cancel_until_done(self._checkpointing)
        self.offsets.marks = {}  # this owner did not crash
        with suppress(TimeoutError):
            if self.offsets.is_member():
                await asyncio.wait_for(self.outbox.flush(), _FLUSH_S)
                await asyncio.wait_for(self._checkpoint(), _FLUSH_S)
                await self.offsets.commit()
                return self.progress if self.offsets.committable else {}
        return {}

    def close(self) -> asyncio.Task[None]:
        """Another worker may answer these requests from now on. The task ends when the producers have stopped."""
        self.offsets.close()
        for task in self._tasks:
            cancel_until_done(task)
        return asyncio.create_task(self.outbox.stop())

    def _position(self, tp: TopicPartition) -> int:
        progress = self.progress[tp.partition]
        return progress.requests if tp.topic == self._topics[0] else progress.completions

    def _positions(self) -> Offsets:
        tps = (TopicPartition(topic, partition) for partition in self.progress for topic in self._topics)
        return {tp: self._position(tp) for tp in tps}

    async def _aligned_partitions(self, assigned: Offsets) -> set[int]:
        partitions = {tp.partition for tp in assigned}
        if len(assigned) != 2 * len(partitions):
            raise Failure(
                f"{' and '.join(self._topics)} were not assigned together. Does another program use this group?"
            )
        # The group's leader may have seen added partitions before this worker has.
        while max(partitions, default=0) >= self._state.partition_count:
            await asyncio.sleep(0.1)
        return partitions

    async def _wait_for_peers(self) -> None:
        """The others may be restoring too. Until they report, what their partitions have spent is unknown here."""
        state, deadline_s = self._state, time.monotonic() + _PEERS_S
        while state.engine.policy.shares_limits and not (state.exchange.is_up or state.is_usage_feed_down):
            if time.monotonic() > deadline_s:
                return
            await asyncio.sleep(0.02)

    async def _checkpoint_regularly(self) -> None:
        while True:
            await asyncio.sleep(self._state.settings.checkpoint_s)
            await self._checkpoint()

    async def _checkpoint(self) -> None:
        try:
            await self._checkpointer.save()
        except KafkaError as error:
            log.warning(
                "A checkpoint failed (%s). The journal covers the time since the last.",
                missing_right(error, "WRITE") or type(error).__name__,
            )
