"""Carries a partition's state from one owner to the next: checkpoint, then journal, then completions."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from aiokafka import TopicPartition

from selector import Engine
from selector.recovery import snapshot
from streams.agents import Agents
from streams.checkpoints import Body, Manifest, Unusable, read_checkpoint, write_checkpoint
from streams.journal import journalled
from streams.log_reader import LogReader
from streams.progress import Progress
from streams.settings import WorkerSettings
from streams.topics import ALIGNED

log = logging.getLogger(__name__)

# How many uncommitted decisions are looked for without a checkpoint. A worker commits every second.
_MAX_LOOKBACK = 50_000
# Completions that are left after this are read beside the requests.
_CATCH_UP_S = 1.5
_CLOCK_SKEW_S = 60.0
Bounds = dict[TopicPartition, range]


class Recovery:
    def __init__(self, settings: WorkerSettings, engine: Engine, agents: Agents) -> None:
        self._settings = settings
        self._engine = engine
        self._agents = agents
        self._saved: object = None
        self._saving = asyncio.Lock()
        # By partition, the offset below which some digest that we hold has the completions' samples.
        self.sampled_until: dict[int, int] = {}

    def _place(self, kind: str, partition: int) -> TopicPartition:
        return TopicPartition(self._settings.cluster.topic(kind), partition)

    def merge_sampled(self, offsets: dict[int, int]) -> None:
        for partition, offset in offsets.items():
            self.sampled_until[partition] = max(offset, self.sampled_until.get(partition, 0))

    def keep_own_sampled(self) -> dict[int, int]:
        """Call before progress is dropped. Returns the whole, with what other processes cover."""
        self.merge_sampled({partition: each.completions for partition, each in self._agents.progress.items()})
        return dict(self.sampled_until)

    async def restore(self, gained: dict[int, Progress], partition_count: int) -> None:
        """Bring the engine up to date for these partitions, whose progress starts at the committed offsets."""
        self._saved = None
        places = [self._place(kind, partition) for kind in ALIGNED for partition in gained]
        places += [self._place("checkpoints", n) for n in range(partition_count) if n not in gained]
        async with self._settings.cluster.consumer(fetch_max_wait_ms=5) as consumer:
            reader = LogReader(consumer)
            bounds = await reader.bounds(places)
            self._engine.advance(time.time())
            manifests = {partition: await self._load(reader, bounds, partition) for partition in gained}
            elsewhere = {each.process_partition for each in manifests.values() if each} - gained.keys()
            for partition in elsewhere & set(range(partition_count)):
                await self._load(reader, bounds, partition, own=False)
            for partition, progress in gained.items():
                await self._read_journal(reader, bounds, partition, progress, manifests[partition])
            snapshot.settle(self._engine.tables)
            self._agents.progress.update(gained)
            deadline_s = time.monotonic() + _CATCH_UP_S
            for partition, manifest in manifests.items():
                if manifest is not None:
                    await self._catch_up(reader, bounds, partition, manifest, deadline_s)

    async def _load(
        self, reader: LogReader, bounds: Bounds, partition: int, own: bool = True
    ) -> Manifest | None:
        place = self._place("checkpoints", partition)
        try:
            if (found := await read_checkpoint(reader, place, bounds[place])) is None:
                return None
            manifest, lines = found
            kinds = ("requests", "completions", "decisions") if own else ()
            if any(getattr(manifest, kind) > bounds[self._place(kind, partition)].stop for kind in kinds):
                raise Unusable("it is ahead of its topics, which must have been made anew")
            for line in lines:
                snapshot.load_process_rows(self._engine.tables, line)
                await asyncio.sleep(0)
        except (Unusable, ValueError) as problem:
            why = problem if isinstance(problem, Unusable) else "it is corrupt"
            log.warning(
                "Partition %d starts cold: its checkpoint cannot be used, because %s.", partition, why
            )
            return None
        for line in lines if own else ():
            snapshot.load_partition_rows(self._engine.tables, line)
            await asyncio.sleep(0)
        if manifest.process_partition == partition:
            self.merge_sampled(manifest.sampled_until)
        return manifest

    async def _read_journal(
        self, reader: LogReader, bounds: Bounds, partition: int, progress: Progress, manifest: Manifest | None
    ) -> None:
        place = self._place("decisions", partition)
        held = bounds[place]
        if manifest is not None and manifest.requests > progress.requests + _MAX_LOOKBACK:
            await self._skip_answered(reader, partition, progress, manifest)
        if manifest is not None and manifest.requests <= progress.requests:
            start = manifest.decisions
        else:
            unread = bounds[self._place("requests", partition)].stop - progress.requests
            start = min(held.stop - min(unread, _MAX_LOOKBACK), manifest.decisions if manifest else held.stop)
        progress.decisions = max(start, held.start)
        async for records in reader.read(place, progress.decisions, held.stop):
            later = []
            for record in records:
                if (found := journalled(record.value)) is None:
                    continue
                offset, decision = found
                if offset >= progress.requests:
                    progress.answered.setdefault(offset, record.value)
                # Without a checkpoint the completions of old leases are gone, so those are not taken again.
                if manifest is not None and offset >= manifest.requests:
                    later.append(decision)
            snapshot.redo(self._engine.tables, later, partition)
            await asyncio.sleep(0)

    async def _skip_answered(
        self, reader: LogReader, partition: int, progress: Progress, manifest: Manifest
    ) -> None:
        """The group's offsets were lost or reset. The last request covered must be as old as the checkpoint says."""
        async for records in reader.read(
            self._place("requests", partition), manifest.requests - 1, manifest.requests
        ):
            if records[0].timestamp / 1000 <= manifest.time + _CLOCK_SKEW_S:
                progress.requests = manifest.requests

    async def _catch_up(
        self, reader: LogReader, bounds: Bounds, partition: int, manifest: Manifest, deadline_s: float
    ) -> None:
        place, progress = self._place("completions", partition), self._agents.progress[partition]
        held = bounds[place]
        progress.slot = 1 if manifest.slot == 0 else 0
        progress.lettered_until = progress.completions
        progress.sampled_until = min(self.sampled_until.get(partition, 0), held.stop)
        progress.completions = max(manifest.completions, held.start)
        async for records in reader.read(place, progress.completions, held.stop):
            self._agents.learn({partition: records}, lambda: None)
            if time.monotonic() > deadline_s:
                return
            await asyncio.sleep(0)

    async def save(self, commit: Callable[[], Awaitable[bool]]) -> None:
        """Checkpoint every partition, unless nothing has happened since the last time."""
        async with self._saving:
            progress, outbox = self._agents.progress, self._agents.outbox
            marks = {partition: (each.requests, each.completions) for partition, each in progress.items()}
            if not marks or marks == self._saved:
                return
            manifests = {partition: self._manifest(partition, each) for partition, each in progress.items()}
            state = snapshot.Snapshot(self._engine.tables)
            # A checkpoint must not be ahead of the journal or the commits, or a crash would leave leases
            # for decisions that nobody received.
            await outbox.flush()
            if not await commit():
                return
            bodies = {partition: Body() for partition in marks}
            for partition, line in state.partition_lines():
                bodies[partition].add(line)
                await asyncio.sleep(0.001)  # answers go first
            for line in state.process_lines():
                bodies[min(marks)].add(line)
                await asyncio.sleep(0)
            # The digests go last: a crash in between then loses a few samples, and counts none twice.
            for partition in sorted(marks, reverse=True):
                place = self._place("checkpoints", partition)
                await write_checkpoint(
                    outbox.checkpoints, place, manifests[partition], bodies.pop(partition).packed()
                )
                progress[partition].slot = 1 if manifests[partition].slot == 0 else 0
            self._saved = marks

    def _manifest(self, partition: int, progress: Progress) -> Manifest:
        if not progress.answered:
            written = self._agents.outbox.written_from.get(self._place("decisions", partition), 0)
            progress.decisions = max(progress.decisions, written)
        return Manifest(
            worker=self._settings.worker_id,
            time=self._engine.tables.now_s,
            requests=progress.requests,
            completions=progress.completions,
            decisions=progress.decisions,
            sampled_until=self.keep_own_sampled(),
            process_partition=min(self._agents.progress),
            slot=progress.slot,
        )
