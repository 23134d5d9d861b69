"""The life of one worker process: start, serve, rebalance, stop."""

import asyncio
import logging
import secrets
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from selector import Engine, Policy
from selector.shadow import Shadow
from streams.agents import Agents
from streams.errors import Failure
from streams.fleet_feed import FleetFeed
from streams.outbox import Outbox
from streams.parcels import is_transient
from streams.progress import Progress
from streams.recovery import Recovery
from streams.settings import WorkerSettings
from streams.tally import Tally
from streams.topics import prepare_topics
from streams.transport import App, Offsets

log = logging.getLogger(__name__)

# Together under the 10 s that a container is given to stop. None of the steps ends without a broker.
_FLUSH_S = 3.5
_DRAIN_S = 6.0
_CLOSE_S = 1.5


class Worker:
    def __init__(self, policy: Policy, settings: WorkerSettings, shadow: Policy | None = None) -> None:
        self.settings = settings
        self.engine = Engine(
            policy, seed=settings.seed, worker=settings.worker_id, run_id=secrets.token_hex(6)
        )
        self.app = App(self)
        self.tally = Tally()
        self.agents = Agents(settings, self.engine, self._new_outbox(), self.tally)
        if shadow is not None:
            self.agents.shadow = Shadow(self.engine, shadow)
        self.agents.register(self.app)
        self._recovery = Recovery(settings, self.engine, self.agents)
        self._feed = None
        if settings.scope == "fleet":
            self._feed = FleetFeed(settings.cluster, self.engine, self.engine.join_fleet(), self._recovery)
        self.error: BaseException | None = None
        self.reload_error: str | None = None
        self.needs_jobs = policy.needs_jobs
        self.awaits_runner = False
        self._partition_count = 0
        self.stopping = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._checkpointing: asyncio.Task[None] | None = None

    @property
    def ready(self) -> bool:
        return not (self.stopping.is_set() or self.awaits_runner) and bool(self.app.consumer.is_consuming())

    @property
    def has_topics(self) -> bool:
        return self._partition_count > 0

    @property
    def policy(self) -> Policy:
        return self.engine.policy

    async def adopt(self, policy: Policy) -> None:
        if policy.needs_jobs and not self.needs_jobs:
            try:
                await prepare_topics(self.settings, with_jobs=True)
            except KafkaError as error:
                raise Failure(
                    f"It needs the job topics, and Kafka failed with {type(error).__name__}."
                ) from None
            self.needs_jobs = True  # for good, since jobs may be left when a later policy has none
        self.engine.reload(policy)

    def stop(self) -> None:
        self.stopping.set()

    def fail(self, error: BaseException) -> None:
        self.error = self.error or error
        self.stop()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run beside the agents. If it raises, the process ends."""

        def ended(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                self.fail(error)

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(ended)
        return task

    async def run(self, address: str) -> None:
        """Serve until `stop`. Raises what ended it, if it was not that."""
        self.spawn(self._serve(address))
        await self.stopping.wait()
        with suppress(TimeoutError, KafkaError):
            async with asyncio.timeout(_DRAIN_S):
                await self.app.consumer.drain()
                if self._feed:
                    self.engine.own(())  # the next owner counts these leases now
                    await self._feed.publish()
        for task in self._tasks:
            task.cancel()
        steps = [self.app.consumer.kafka.stop(), self.agents.outbox.stop(), self.app.stop()]
        await asyncio.wait([asyncio.ensure_future(step) for step in steps], timeout=_CLOSE_S)
        if self.error is not None:
            raise self.error

    async def _serve(self, address: str) -> None:
        self._partition_count = await prepare_topics(
            self.settings, ["shadow"] if self.agents.shadow else [], self.needs_jobs
        )
        log.info(
            "Worker %s has policy %s and listens on %s",
            self.settings.worker_id,
            self.engine.policy.version,
            address,
        )
        if self._feed:
            self.spawn(self._feed.run())
        if self.settings.otlp_topics or self.settings.litellm_topics:
            from streams.bridge import Bridge  # here, because protobuf is large

            self.spawn(Bridge(self.settings, self.engine, self.tally, self._partition_count).run())
        await self.app.start()
        while not self.app.crashed:
            self.engine.advance(time.time())
            await asyncio.sleep(0.25)
        self.fail(self.app.crash_reason)

    def _new_outbox(self) -> Outbox:
        return Outbox(
            self.settings.cluster,
            self.app.consumer.wait_until_owner,
            self.lose,
            self.tally.undelivered_replies,
        )

    def lose(self, error: BaseException) -> None:
        """Some work may not have reached Kafka, so what is in memory can no longer be trusted."""
        if not is_transient(error):
            self.fail(error)
            return
        log.warning(
            "Kafka is in trouble (%s). Rejoining, and restoring from the journal.", type(error).__name__
        )
        self._discard()
        self.app.consumer.start_over()

    def _discard(self) -> None:
        if self._checkpointing:
            self._checkpointing.cancel()
        self._recovery.keep_own_sampled()
        self.agents.progress.clear()
        self.agents.outbox.abandon()
        self.agents.outbox = self._new_outbox()

    async def take_over(self, committed: Offsets, kept: set[int]) -> Offsets:
        requests, completions = (self.settings.cluster.topic(kind) for kind in ("requests", "completions"))
        partitions = {place.partition for place in committed}
        if max(partitions, default=0) >= self._partition_count or len(committed) != 2 * len(partitions):
            self._partition_count = await prepare_topics(self.settings, with_jobs=self.needs_jobs)
            if len(committed) != 2 * len(partitions):
                raise Failure(
                    f"{requests} and {completions} were not assigned together. Does another program use this group?"
                )
        self._recovery.keep_own_sampled()
        progress = self.agents.progress = {p: each for p, each in self.agents.progress.items() if p in kept}
        self.engine.own(progress)
        gained = {
            p: Progress(committed[TopicPartition(requests, p)], committed[TopicPartition(completions, p)])
            for p in partitions - progress.keys()
        }
        await self.agents.outbox.start()
        if gained:
            await self._recovery.restore(gained, self._partition_count)
            # At once, so that there is always a checkpoint that says where the journal's tail begins.
            await self._recovery.save(self.app.consumer.commit)
        self.engine.own(partitions)
        if self.agents.shadow:
            self.agents.shadow.engine.own(partitions)
        self._checkpointing = self.spawn(self._checkpoint_regularly())
        log.info("Serving partitions %s.", sorted(partitions))
        return {
            TopicPartition(topic, partition): offset
            for partition, each in progress.items()
            for topic, offset in ((requests, each.requests), (completions, each.completions))
        }

    async def _checkpoint_regularly(self) -> None:
        while True:
            await asyncio.sleep(self.settings.checkpoint_s)
            await self._checkpoint()

    async def _checkpoint(self) -> None:
        try:
            await self._recovery.save(self.app.consumer.commit)
        except KafkaError as error:
            log.warning(
                "A checkpoint failed (%s). The journal covers the time since the last.", type(error).__name__
            )

    async def hand_over(self, was_serving: bool) -> bool:
        if self._checkpointing:
            self._checkpointing.cancel()
        with suppress(TimeoutError):
            if was_serving:
                await asyncio.wait_for(self.agents.outbox.flush(), _FLUSH_S)
                await asyncio.wait_for(self._checkpoint(), _FLUSH_S)
                return True
        self._discard()
        return False

    async def wait_for_room(self) -> None:
        await self.agents.outbox.wait_for_room()
