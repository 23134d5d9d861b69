"""The jobs that a runner has read and not finished, and whose turn is next.

Kafka holds the work. Of a long queue only the offsets are kept here, and its records are read again as they are needed.
Queues take turns for a free place, so no backlog holds up another queue.
"""

import asyncio
import heapq
import time
from array import array
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from typing import Any

from aiokafka import ConsumerRecord

from streams.kafka.records import is_transient
from streams.tasks import cancel_until_done

MAX_QUEUES = 1024  # further ones share a queue for each partition
MAX_WAITING_JOBS = 4_000_000
MAX_LOADED_BYTES = 64 * 2**20
_LOADED_JOBS = 256  # of one queue
_MAX_ASKING = 32  # jobs of one queue that have begun and are not yet admitted
_REST_S_PER_QUEUE = 0.002  # which bounds the questions of all waiting queues to 500 a second
_KEPT_PER_THROTTLE = 0.7
_RETRY_S = 1.0


@dataclass(slots=True, eq=False)
class QueuedJob:
    record: ConsumerRecord
    queue: "JobQueue"
    state: Any = None  # what its handler keeps from one turn to the next
    began_s: float = 0.0
    drains: bool = False  # whether a rebalance should wait a little for it
    has_woken: bool = False

    def __lt__(self, other: "QueuedJob") -> bool:
        return bool(self.record.offset < other.record.offset)

    def admitted(self) -> None:
        """There was capacity, so its queue may ask for more at once."""
        if self in (queue := self.queue).asking:
            queue.asking.remove(self)
            queue.most_asking = min(_MAX_ASKING, queue.most_asking + 1)
            queue.changed.set()

    def call_ended(self) -> None:
        """Its completion is in Kafka, so the next job may ask while this one's result is being written."""
        self.queue.owner.wake(self.queue)
        self.has_woken = True

    def may_call(self) -> bool:
        """False once its partition may be another runner's, or is about to be."""
        return self.queue.owner.is_serving(self.queue.partition)

    def throttled(self) -> None:
        """A provider has a limit that the policy does not declare. Calls that began together count once."""
        if self.began_s > (queue := self.queue).throttled_s:
            queue.throttled_s = time.monotonic()
            queue.most_running = max(1.0, _KEPT_PER_THROTTLE * min(queue.most_running, len(queue.running)))


@dataclass(slots=True, eq=False)
class JobQueue:
    """One queue's jobs on one partition. Each is running, loaded or unloaded, and the unloaded are the youngest."""

    partition: int
    name: str
    owner: "JobQueues"
    running: dict[asyncio.Task[float | None], QueuedJob] = field(default_factory=dict)
    loaded: list[QueuedJob] = field(default_factory=list)  # a heap
    unloaded: "array[int]" = field(default_factory=lambda: array("q"))
    asking: set[QueuedJob] = field(default_factory=set)
    most_asking: int = 4
    most_running: float = inf
    throttled_s: float = 0.0
    rests_until_s: float = 0.0
    woken_s: float = 0.0
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    def may_start(self) -> bool:
        has_room = len(self.asking) < self.most_asking and len(self.running) + 1 <= self.most_running
        return bool(self.loaded or self.unloaded) and has_room and time.monotonic() >= self.rests_until_s

    def offsets(self) -> Iterator[int]:
        """Among them is the lowest that is unfinished."""
        yield from (job.record.offset for job in (*self.running.values(), *self.loaded[:1]))
        yield from self.unloaded[:1]


# Returns None when the job has ended, or else the seconds after which its queue should try again.
Run = Callable[[QueuedJob], Awaitable[float | None]]
# Gets a partition, offsets and a number of bytes. Returns the records of the first few offsets, and how many those were.
Load = Callable[[int, Sequence[int], int], Awaitable[tuple[list[ConsumerRecord], int]]]


class JobQueues:
    """Owns the queues and their tasks. A job stays listed until it has ended, or its partition is dropped."""

    def __init__(self, capacity: int, run: Run, load: Load, is_owner: Callable[[], bool]) -> None:
        self._is_owner = is_owner
        self.error: asyncio.Future[BaseException] = asyncio.Future()
        self.open_partitions: set[int] = set()
        self._run, self._load, self._places = run, load, asyncio.Semaphore(capacity)
        self._queues: dict[tuple[int, str], JobQueue] = {}
        self._feeders: dict[JobQueue, asyncio.Task[None]] = {}
        self._resting: dict[JobQueue, None] = {}  # the one that has waited longest is first
        self._loaded_bytes = self._unloaded_count = 0

    @property
    def is_full(self) -> bool:
        return self._unloaded_count >= MAX_WAITING_JOBS

    def add(self, record: ConsumerRecord, name: str) -> None:
        if (key := (record.partition, name)) not in self._queues and len(self._queues) >= MAX_QUEUES:
            key = record.partition, ""
        if (queue := self._queues.get(key)) is None:
            queue = self._queues[key] = JobQueue(*key, self)
            self._feeders[queue] = feeder = asyncio.create_task(self._feed(queue))
            feeder.add_done_callback(self.note_error)
        if queue.unloaded or len(queue.loaded) >= _LOADED_JOBS or self._loaded_bytes >= MAX_LOADED_BYTES:
            queue.unloaded.append(record.offset)
            self._unloaded_count += 1
        else:
            self._push(QueuedJob(record, queue))
        queue.changed.set()

    def open(self, partition: int) -> None:
        self.open_partitions.add(partition)
        self.look_again()

    def look_again(self) -> None:
        for queue in self._queues.values():
            queue.changed.set()

    def lowest_offsets(self) -> dict[int, int]:
        lowest: dict[int, int] = {}
        for queue in self._queues.values():
            for offset in queue.offsets():
                lowest[queue.partition] = min(offset, lowest.get(queue.partition, offset))
        return lowest

    def all(self) -> Iterable[JobQueue]:
        return self._queues.values()

    def running(self) -> dict[asyncio.Task[float | None], QueuedJob]:
        return {task: job for queue in self._queues.values() for task, job in queue.running.items()}

    def drop(self, partition: int) -> list[asyncio.Task[Any]]:
        """Returns the tasks that it has cancelled."""
        self.open_partitions.discard(partition)
        tasks: list[asyncio.Task[Any]] = []
        for queue in [queue for queue in self._queues.values() if queue.partition == partition]:
            tasks += [*queue.running, self._remove(queue)]
        for task in tasks:
            cancel_until_done(task)
        return tasks

    def _remove(self, queue: JobQueue) -> asyncio.Task[None]:
        del self._queues[queue.partition, queue.name]
        self._resting.pop(queue, None)
        self._unloaded_count -= len(queue.unloaded)
        self._loaded_bytes -= sum(job.record.serialized_value_size for job in queue.loaded)
        return self._feeders.pop(queue)

    def _push(self, job: QueuedJob) -> None:
        heapq.heappush(job.queue.loaded, job)
        self._loaded_bytes += job.record.serialized_value_size

    def is_serving(self, partition: int) -> bool:
        """A runner that wakes from a freeze starts nothing until the group has confirmed its place."""
        return partition in self.open_partitions and not self.error.done() and self._is_owner()

    def _may_start(self, queue: JobQueue) -> bool:
        return self.is_serving(queue.partition) and queue.may_start()

    async def _feed(self, queue: JobQueue) -> None:
        # A Kafka client can swallow the cancellation of a dropped queue's feeder.
        while queue in self._feeders:
            if not (queue.loaded or queue.unloaded or queue.running):
                self._remove(queue)
                return
            rest_s = queue.rests_until_s - time.monotonic()
            if not self._may_start(queue):
                queue.changed.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(rest_s if rest_s > 0 else None):
                        await queue.changed.wait()
            elif not queue.loaded:
                await self._load_more(queue)
            else:
                await self._places.acquire()  # each queue has one waiter at most, so they take turns
                if self._may_start(queue):
                    self._start(queue)
                else:
                    self._places.release()

    async def _load_more(self, queue: JobQueue) -> None:
        room_bytes = (MAX_LOADED_BYTES - self._loaded_bytes) // 8
        try:
            records, count = await self._load(queue.partition, queue.unloaded[:_LOADED_JOBS], room_bytes)
        except Exception as error:
            if not is_transient(error):
                raise
            await asyncio.sleep(_RETRY_S)
            return
        if queue not in self._feeders:
            return
        del queue.unloaded[:count]
        self._unloaded_count -= count
        for record in records:
            self._push(QueuedJob(record, queue))

    def _start(self, queue: JobQueue) -> None:
        job = heapq.heappop(queue.loaded)
        self._loaded_bytes -= job.record.serialized_value_size
        self._resting.pop(queue, None)
        job.drains = job.has_woken = False
        job.began_s, task = time.monotonic(), asyncio.ensure_future(self._run(job))
        queue.running[task] = job
        queue.asking.add(job)
        task.add_done_callback(lambda _: self._ended(task, job))

    def _ended(self, task: asyncio.Task[float | None], job: QueuedJob) -> None:
        queue = job.queue
        self._places.release()
        if self.note_error(task) or queue not in self._feeders:
            return  # it stays listed, so no commit passes it
        del queue.running[task]
        if (wait_s := _RETRY_S if task.cancelled() else task.result()) is None:
            job.admitted()
            queue.most_running += 1 / queue.most_running
            if not job.has_woken:
                self.wake(queue)
        else:
            queue.asking.discard(job)
            self._push(job)
            # One up for each call and one down for each wait, so a slow round trip to the worker limits no rate.
            queue.most_asking = max(1, queue.most_asking - 1)
            # If a call ended while this job asked, the answer may be out of date already.
            if job.drains or queue.woken_s < job.began_s:
                self._resting[queue] = None
                queue.rests_until_s = time.monotonic() + max(wait_s, _REST_S_PER_QUEUE * len(self._resting))
        queue.changed.set()

    def wake(self, ended: JobQueue) -> None:
        """A call has ended, so there may be capacity: for the queue that has waited longest, or for its own."""
        first = next(iter(self._resting), ended)
        alike = next((queue for queue in self._resting if queue.name == ended.name), ended)
        for queue in {first, alike}:
            self._resting.pop(queue, None)
            queue.rests_until_s, queue.woken_s = 0.0, time.monotonic()
            queue.changed.set()

    def note_error(self, task: asyncio.Task[Any]) -> bool:
        if task.cancelled() or (error := task.exception()) is None:
            return False
        if not self.error.done():
            self.error.set_result(error)
        return True
