"""Carries a partition's state from one owner to the next.

A partition's state is its leases, finished ids and sessions. Kafka is the only store, and it holds that state in
three parts: a checkpoint, the decisions written since (the journal), and the completions that arrived since.

While it serves, a worker does these steps for each batch of requests. The right side is the cost of a crash
just after the step.

    1. Decide, and take leases in memory    Time. No one has seen the decisions, and the next owner decides anew.
    2. Write decisions and dead letters     Nothing. The next owner reads the requests again, finds their decisions
                                            in the journal, and writes no second one. A dead letter can come twice.
    3. Write jobs                           A job can be written twice. The runner knows it, and runs it once.
    4. Write replies                        A reply can come twice, with the same content.
    5. Commit the offsets                   Nothing.

Every few seconds, and before a rebalance, it saves a checkpoint.

    6. Copy the tables, in one step         Nothing. The last checkpoint stands, and more of the journal is redone.
    7. Wait until those requests commit     The same. This wait is why a checkpoint never holds a lease whose
                                            decision no one received.
    8. Write a partition's body             The same. A body counts only once a manifest follows it.
    9. Write its manifest                   That partition has a newer checkpoint than the others. Digests are saved
                                            with the lowest partition, which is written last, so a few samples
                                            can be lost and none counts twice.

A new owner loads the checkpoint, takes again the leases of the journal's later decisions, and applies the later
completions again. Without a usable checkpoint it only looks in the journal for answers, and open leases are lost.

A frozen worker does not know that it has been replaced. The fence in `kafka/offsets.py` keeps it from steps 2, 3, 8 and 9.
"""

import asyncio
import gc
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from io import BytesIO

from aiokafka import TopicPartition

from selector.replication import snapshot
from selector.tables.state import Tables
from streams.kafka.log_reader import LogReader
from streams.kafka.topics import ALIGNED
from streams.wire.journal import journalled
from streams.worker.checkpoints import Body, Manifest, Unusable, read_checkpoint, write_checkpoint
from streams.worker.completions import apply_completions
from streams.worker.outbox import Outbox
from streams.worker.progress import PartitionProgress
from streams.worker.state import WorkerState
from streams.worker.write_order import BatchOutput

log = logging.getLogger(__name__)

# How many uncommitted decisions are looked for without a checkpoint. A worker commits every second.
MAX_LOOKBACK = 50_000
# After this time, the remaining completions are left to the telemetry agent.
_CATCH_UP_S = 1.5
_CLOCK_SKEW_S = 60.0


async def restore(
    state: WorkerState, gained: Mapping[int, PartitionProgress], after_crash: bool
) -> BatchOutput:
    """Bring the engine up to date for these partitions, whose progress starts at the committed offsets.

    Returns the dead letters of the completions that it read. With `after_crash` it reads none that is uncommitted,
    because one of those may be the cause.
    """
    # Full collections are rare, so earlier assignments would else stay in memory with their clients' buffers.
    gc.collect()
    async with state.settings.cluster.consumer(fetch_max_wait_ms=5) as consumer:
        return await _Restorer(state, LogReader(consumer), after_crash).run(gained)


def journal_start(manifest: Manifest | None, committed: int, requests_end: int, journal: range) -> int:
    """Where to start reading the journal, to find all decisions that are uncommitted or after the checkpoint."""
    if manifest is not None and manifest.requests <= committed:
        return max(manifest.decisions, journal.start)
    # A request has at most one decision, so N uncommitted requests have theirs in the journal's last N records.
    start = journal.stop - min(requests_end - committed, MAX_LOOKBACK)
    return max(min(start, manifest.decisions) if manifest else start, journal.start)


def redo_journal(
    tables: Tables,
    values: Iterable[bytes],
    partition: int,
    progress: PartitionProgress,
    manifest: Manifest | None,
) -> None:
    """Keep the decisions whose requests will be read again, and take the leases of those after the checkpoint."""
    for value in values:
        if (found := journalled(value)) is None:
            continue
        offset, decision = found
        if offset >= progress.requests:
            progress.journalled.setdefault(offset, value)
        # Without a checkpoint the completions of old leases are gone, so those leases are not taken again.
        if manifest is not None and offset >= manifest.requests:
            snapshot.redo(tables, [decision], partition)


class _Restorer:
    """One run of `restore`. It reads each topic up to where that ended when the run began."""

    def __init__(self, state: WorkerState, reader: LogReader, after_crash: bool) -> None:
        self._after_crash = after_crash
        self._state, self._tables, self._reader = state, state.engine.tables, reader
        self._bounds: dict[TopicPartition, range] = {}

    def _tp(self, kind: str, partition: int) -> TopicPartition:
        return TopicPartition(self._state.settings.cluster.topic(kind), partition)

    async def run(self, gained: Mapping[int, PartitionProgress]) -> BatchOutput:
        others, output = set(range(self._state.partition_count)) - gained.keys(), BatchOutput()
        tps = [self._tp(kind, partition) for kind in ALIGNED for partition in gained]
        self._bounds = await self._reader.bounds(
            tps + [self._tp("checkpoints", partition) for partition in others]
        )
        self._state.engine.advance(time.time())
        manifests = {partition: await self._load(partition) for partition in gained}
        for partition in others.intersection(each.process_partition for each in manifests.values() if each):
            await self._load(partition, is_ours=False)
        for partition, progress in gained.items():
            await self._read_journal(partition, progress, manifests[partition])
        snapshot.settle(self._tables)
        deadline_s = time.monotonic() + _CATCH_UP_S
        for partition, manifest in manifests.items():
            if manifest is not None:
                await self._catch_up(partition, gained[partition], manifest, deadline_s, output)
        return output

    async def _load(self, partition: int, is_ours: bool = True) -> Manifest | None:
        """Of another worker's partition, only the digests and health that were saved with it are loaded."""
        tp = self._tp("checkpoints", partition)
        try:
            if (found := await read_checkpoint(self._reader, tp, self._bounds[tp])) is None:
                return None
            manifest, body = found
            kinds = ("requests", "completions", "decisions") if is_ours else ()
            if any(getattr(manifest, kind) > self._bounds[self._tp(kind, partition)].stop for kind in kinds):
                raise Unusable("it is ahead of its topics, which must have been made anew")
            unknown: set[str] = set()
            # A line at a time, because all of them together would take several times the tables' own memory.
            for text in BytesIO(body):
                line = snapshot.CheckpointLine.model_validate_json(text)
                unknown |= line.unknown_keys()
                snapshot.load_process_rows(self._tables, line)
                if is_ours:
                    snapshot.load_partition_rows(self._tables, line)
                await asyncio.sleep(0)  # heartbeats share this loop
        except (Unusable, ValueError) as problem:
            snapshot.drop_partition(self._tables, partition, self._state.partition_count)
            why = problem if isinstance(problem, Unusable) else "it is corrupt"
            log.warning(
                "Partition %d starts cold: its checkpoint cannot be used, because %s.", partition, why
            )
            return None
        if unknown:
            log.warning(
                "The checkpoint of partition %d has keys that this release does not know, and skips: %.200r",
                partition,
                sorted(unknown),
            )
        if manifest.process_partition == partition:
            self._state.mark_sampled(manifest.sampled_until)
        return manifest

    async def _read_journal(
        self, partition: int, progress: PartitionProgress, manifest: Manifest | None
    ) -> None:
        tp, requests_end = (
            self._tp("decisions", partition),
            self._bounds[self._tp("requests", partition)].stop,
        )
        if manifest is not None and progress.requests < min(manifest.requests, requests_end - MAX_LOOKBACK):
            await self._skip_answered(partition, progress, manifest)
        progress.decisions = journal_start(manifest, progress.requests, requests_end, self._bounds[tp])
        async for records in self._reader.read(tp, progress.decisions, self._bounds[tp].stop):
            redo_journal(self._tables, [record.value for record in records], partition, progress, manifest)
            await asyncio.sleep(0)

    async def _skip_answered(self, partition: int, progress: PartitionProgress, manifest: Manifest) -> None:
        """The group's offsets were lost or reset, so take the checkpoint's, unless the topic has been made anew."""
        async for records in self._reader.read(
            self._tp("requests", partition), manifest.requests - 1, manifest.requests
        ):
            # In a new topic, the record at that offset would be younger than the checkpoint.
            if records[0].timestamp / 1000 <= manifest.time + _CLOCK_SKEW_S:
                progress.requests = manifest.requests

    async def _catch_up(
        self,
        partition: int,
        progress: PartitionProgress,
        manifest: Manifest,
        deadline_s: float,
        output: BatchOutput,
    ) -> None:
        held = self._bounds[tp := self._tp("completions", partition)]
        progress.key_set = 1 if manifest.slot == 0 else 0
        progress.dead_lettered_below = progress.completions
        progress.sampled_until = min(self._state.sampled_until.get(partition, 0), held.stop)
        progress.completions = max(manifest.completions, held.start)
        end = min(held.stop, progress.dead_lettered_below) if self._after_crash else held.stop
        async for records in self._reader.read(tp, progress.completions, end, batch=256):
            apply_completions(self._state, records, progress, time.time(), output)
            if time.monotonic() > deadline_s:
                return
            await asyncio.sleep(0)


class Checkpointer:
    """Does steps 6 to 9 for one assignment, one checkpoint at a time."""

    def __init__(
        self,
        state: WorkerState,
        progress: Mapping[int, PartitionProgress],
        outbox: Outbox,
        commit: Callable[[], Awaitable[bool]],
    ) -> None:
        self._state, self._progress, self._outbox, self._commit = state, progress, outbox, commit
        self._saved: object = None
        self._saving = asyncio.Lock()

    async def save(self) -> None:
        """Checkpoint every partition, unless nothing has happened since the last time."""
        async with self._saving:
            marks = {
                partition: (each.requests, each.completions) for partition, each in self._progress.items()
            }
            if not marks or marks == self._saved:
                return
            self._state.mark_sampled(
                {partition: each.completions for partition, each in self._progress.items()}
            )
            manifests = {
                partition: self._manifest(partition, each) for partition, each in self._progress.items()
            }
            tables = snapshot.Snapshot(self._state.engine.tables)
            await self._outbox.flush()
            if not await self._commit():
                return
            bodies = {partition: Body() for partition in marks}
            for partition, line in tables.partition_lines():
                bodies[partition].add(line)
                await asyncio.sleep(0.001)  # to let requests be answered meanwhile
            for line in tables.process_lines():
                bodies[min(marks)].add(line)
                await asyncio.sleep(0)
            for partition in sorted(marks, reverse=True):
                tp = TopicPartition(self._state.settings.cluster.topic("checkpoints"), partition)
                await write_checkpoint(
                    self._outbox.checkpoints,
                    tp,
                    manifests[partition],
                    bodies.pop(partition).packed(),
                    self._progress[partition].switch_key_set,
                )
            self._saved = marks

    def _manifest(self, partition: int, progress: PartitionProgress) -> Manifest:
        state = self._state
        if not progress.journalled:
            written = self._outbox.written_from.get((state.settings.cluster.topic("decisions"), partition), 0)
            progress.decisions = max(progress.decisions, written)
        return Manifest(
            worker=state.settings.worker_id,
            time=state.engine.tables.now_s,
            requests=progress.requests,
            completions=progress.completions,
            decisions=progress.decisions,
            sampled_until=dict(state.sampled_until),
            process_partition=min(self._progress),
            slot=progress.key_set,
        )
