"""Writes what the agents produce, and says when a batch's offsets may be committed.

The order is fixed: the journal (decisions, jobs and dead letters) is acknowledged, then the copies go to
reply topics, then the batch is finished. So no caller sees a decision that the journal lacks.
Agents never wait for any of it: whatever queues up during one write goes out in the next.
"""

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from streams.fence import fence
from streams.parcels import Parcels, Record
from streams.settings import Cluster

log = logging.getLogger(__name__)

MAX_UNWRITTEN = 8192
MAX_REPLY_TOPICS = 256
MAX_BATCHES_WAITING = 4096  # for one reply topic
_TOPIC_LOOKUP_S = 3.0
_REPLY_WRITE_S = 20.0


@dataclass(slots=True)
class _Receipt:
    finish: Callable[[], None]
    journal: Parcels
    replies: Parcels
    writes_left: int = 1


class Outbox:
    def __init__(
        self,
        cluster: Cluster,
        wait_until_owner: Callable[[], Awaitable[None]],
        on_failure: Callable[[BaseException], None],
        undelivered: Counter[str],
    ) -> None:
        self._wait_until_owner = wait_until_owner
        self._jobs_topic = cluster.topic("jobs")
        self._abandoned = self._started = False
        # Three connections, so that neither a checkpoint nor a caller's broken topic slows the journal.
        self._journal = fence(cluster.producer(), self._may_write)
        self.checkpoints = fence(cluster.producer(max_batch_size=16_384), self._may_write)
        self._replies = cluster.producer(enable_idempotence=False, acks="all")
        # By topic and partition, the first offset of the last batch that was acknowledged.
        self.written_from: dict[tuple[str, int], int] = {}
        self._on_failure = on_failure
        self._receipts: deque[_Receipt] = deque()
        self._queued: list[_Receipt] = []
        self._unwritten = 0
        self._lanes: dict[str, list[tuple[_Receipt, int, list[Record]]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._wake = asyncio.Event()
        self._progress = asyncio.Event()
        self.undelivered = undelivered

    async def start(self) -> None:
        if not self._started:
            await asyncio.gather(self._journal.start(), self.checkpoints.start(), self._replies.start())
            self._started = True
            self._keep(asyncio.create_task(self._write_journal()))

    async def stop(self) -> None:
        await asyncio.gather(
            self._journal.stop(), self.checkpoints.stop(), self._replies.stop(), return_exceptions=True
        )

    def abandon(self) -> None:
        """Write nothing more, and finish no batch: another worker may have answered these requests by now."""
        self._abandoned = True
        for task in self._tasks:
            task.cancel()
        self._keep(asyncio.create_task(self.stop()))

    async def _may_write(self) -> None:
        await self._wait_until_owner()
        if self._abandoned:
            raise KafkaError("abandoned")

    def post(self, journal: Parcels, replies: Parcels, finish: Callable[[], None]) -> None:
        receipt = _Receipt(finish, journal, replies)
        self._receipts.append(receipt)
        if journal:
            self._queued.append(receipt)
            self._unwritten += sum(map(len, journal.values()))
            self._wake.set()
        else:
            self._send_replies(receipt)

    async def wait_for_room(self) -> None:
        await self._until(lambda: self._unwritten < MAX_UNWRITTEN)

    async def flush(self) -> None:
        """Wait until everything posted so far is finished."""
        posted = list(self._receipts)
        await self._until(lambda: not any(receipt.writes_left for receipt in posted))

    async def _until(self, done: Callable[[], bool]) -> None:
        while not done():
            self._progress.clear()
            await self._progress.wait()

    async def _write_journal(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            receipts, self._queued = self._queued, []
            parcels: Parcels = {}
            for receipt in receipts:
                for place, records in receipt.journal.items():
                    parcels.setdefault(place, []).extend(records)
                receipt.journal = {}
            count = sum(map(len, parcels.values()))
            # After their decisions, or a crash could leave a job running for a request that then expires.
            jobs = {place: parcels.pop(place) for place in list(parcels) if place[0] == self._jobs_topic}
            self.written_from |= await write(self._journal, parcels)
            await write(self._journal, jobs)
            self._unwritten -= count
            for receipt in receipts:
                self._send_replies(receipt)

    def _send_replies(self, receipt: _Receipt) -> None:
        for (topic, partition), records in receipt.replies.items():
            if topic not in self._lanes and len(self._lanes) < MAX_REPLY_TOPICS:
                self._lanes[topic] = []
                self._keep(asyncio.create_task(self._write_replies(topic)))
            lane = self._lanes.get(topic)
            if lane is None or len(lane) >= MAX_BATCHES_WAITING:
                self.undelivered["overloaded"] += len(records)
            else:
                receipt.writes_left += 1
                lane.append((receipt, partition, records))
        receipt.replies = {}
        self._written(receipt)

    async def _write_replies(self, topic: str) -> None:
        """One task for each topic with replies waiting, so that a missing topic delays only its own."""
        while entries := self._lanes[topic]:
            self._lanes[topic] = []
            try:
                async with asyncio.timeout(_TOPIC_LOOKUP_S):
                    count = len(await self._replies.partitions_for(topic))
                parcels: Parcels = {}
                for _, partition, records in entries:
                    parcels.setdefault((topic, partition % count), []).extend(records)
                async with asyncio.timeout(_REPLY_WRITE_S):
                    await write(self._replies, parcels)
            except (KafkaError, TimeoutError):
                lost = sum(len(records) for _, _, records in entries)
                self.undelivered["unwritable"] += lost
                log.warning("Cannot write %d replies to %s. Does the topic exist?", lost, topic)
                self._replies.client.set_topics([other for other in self._lanes if other != topic])
            for receipt, _, _ in entries:
                self._written(receipt)
        del self._lanes[topic]

    def _written(self, receipt: _Receipt) -> None:
        receipt.writes_left -= 1
        while self._receipts and not self._receipts[0].writes_left:
            self._receipts.popleft().finish()
        self._progress.set()

    def _keep(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._on_failure(error)


async def write(producer: AIOKafkaProducer, parcels: Parcels) -> dict[tuple[str, int], int]:
    """Write in order within each partition. Once all is acknowledged, return where each last batch begins."""
    acknowledgements = []
    for (topic, partition), records in parcels.items():
        batch = producer.create_batch()
        for key, value, headers in records:
            if batch.append(timestamp=None, key=key, value=value, headers=headers or []) is None:
                acknowledgements.append(await producer.send_batch(batch, topic, partition=partition))
                batch = producer.create_batch()
                batch.append(timestamp=None, key=key, value=value, headers=headers or [])
        acknowledgements.append(await producer.send_batch(batch, topic, partition=partition))
    return {(each.topic, each.partition): each.offset for each in await asyncio.gather(*acknowledgements)}
