"""The life of one worker: start, serve, stop."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from selector import Engine, Policy
from selector.analysis.policy_changes import policy_changes
from streams.errors import Failure
from streams.loop import first_error
from streams.providers.http import ProviderClient
from streams.providers.pool_watch import PoolWatch
from streams.worker.agents import register_agents
from streams.worker.fleet_feed import FleetFeed
from streams.worker.runner_watch import RunnerWatch
from streams.worker.settings import WorkerSettings
from streams.worker.state import WorkerState
from streams.worker.transport import App
from streams.worker.usage_feed import UsageFeed

log = logging.getLogger(__name__)

# Together under the 10 s that a container is given to stop. Neither step would end without a broker.
_DRAIN_S = 6.0
_CLOSE_S = 1.5
_KEPT_RELOADS = 5
_KEPT_CHANGES = 100


class Worker:
    """Owns the Faust app and the background tasks. The first of them to fail ends the worker, after a drain."""

    def __init__(self, policy: Policy, settings: WorkerSettings, shadow: Policy | None = None) -> None:
        self.settings = settings
        self.state = WorkerState(policy, settings, shadow)
        self.engine, self.counters = self.state.engine, self.state.counters
        self.error: BaseException | None = None
        self.reload_error: str | None = None
        self.reloads: deque[dict[str, Any]] = deque(maxlen=_KEPT_RELOADS)  # the newest first
        self.awaits_runner = False
        self.stopping = asyncio.Event()
        self._app = App(self.state)
        register_agents(self._app, settings.cluster)
        self._feed = FleetFeed(self.state) if settings.scope == "fleet" else None

    @property
    def ready(self) -> bool:
        return self.problem() is None

    def problem(self) -> str | None:
        """Why the worker is not ready."""
        if self.stopping.is_set():
            return "It is stopping."
        return self._app.consumer.problem() or (
            "Its job runner is not ready." if self.awaits_runner else None
        )

    @property
    def policy(self) -> Policy:
        return self.engine.policy

    def lag(self) -> dict[TopicPartition, int]:
        return dict(self._app.consumer.lag())

    async def adopt(self, policy: Policy) -> None:
        if policy.needs_jobs > self.state.needs_jobs or policy.shares_limits > self.policy.shares_limits:
            try:
                await self.state.prepare_topics(policy)
            except KafkaError as error:
                raise Failure(
                    f"It needs more topics, and Kafka failed with {type(error).__name__}."
                ) from None
        changes = policy_changes(self.policy, policy)
        reload = {"time": time.time(), "from_version": self.policy.version, "to_version": policy.version}
        self.engine.reload(policy)
        self.reloads.appendleft(
            reload | {"changes": changes[:_KEPT_CHANGES], "left_out": len(changes[_KEPT_CHANGES:])}
        )
        self._start_runner_for_signals()
        self.state.warn_of_worker_limits()

    def _start_runner_for_signals(self) -> None:
        """Without the job topics the worker still serves, and learned signals are unknown."""
        state = self.state
        if self.policy.computes_signals and state.has_job_topics and not state.needs_jobs:
            state.needs_jobs, self.awaits_runner = True, self.settings.has_own_runner

    def stop(self) -> None:
        self.stopping.set()

    def fail(self, error: BaseException) -> None:
        self.error = self.error or error
        self.stop()

    async def run(self, address: str, *beside: Coroutine[Any, Any, None]) -> None:
        """Serve, with these tasks beside it, until `stop`. Raises what ended it, if it was not that."""
        serving = asyncio.create_task(self._serve(address, beside))
        await self.stopping.wait()
        with suppress(TimeoutError, KafkaError):
            async with asyncio.timeout(_DRAIN_S):
                await self._app.consumer.drain(is_leaving=True)
                if self._feed:
                    self.state.exchange.pause(())
                    self.engine.own(())  # the next owner counts these leases now
                    await self._feed.publish()
        serving.cancel()
        steps = [self._app.consumer.on_stop(), self._app.stop()]
        await asyncio.wait([asyncio.ensure_future(step) for step in steps], timeout=_CLOSE_S)
        if self.error is not None:
            raise self.error

    async def _watch_pools(self, engine: Engine, tasks: asyncio.TaskGroup) -> None:
        """Returns after the first lookups, since a checkpoint's samples are kept only for known replicas."""
        looked_up = asyncio.Event()

        async def watch() -> None:
            async with ProviderClient() as client:
                pools = PoolWatch(client, lambda: engine.policy, engine, reads_queues=True)
                await pools.look_up_all()
                looked_up.set()
                await pools.run()

        tasks.create_task(watch())
        await looked_up.wait()

    async def _serve(self, address: str, beside: tuple[Coroutine[Any, Any, None], ...]) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for work in beside:
                    tasks.create_task(work)
                await self.state.prepare_topics()
                tasks.create_task((runners := RunnerWatch(self.state)).run())
                await self._watch_pools(self.engine, tasks)
                await runners.has_looked.wait()
                self._start_runner_for_signals()
                if self.state.shadow:
                    await self._watch_pools(self.state.shadow.engine, tasks)
                log.info(
                    "Worker %s has policy %s and listens on %s",
                    self.settings.worker_id,
                    self.policy.version,
                    address,
                )
                if self._feed:
                    tasks.create_task(self._feed.run())
                tasks.create_task(UsageFeed(self.state).run())
                if self.settings.otlp_topics or self.settings.litellm_topics:
                    from streams.worker.bridge import Bridge  # here, because protobuf is large

                    tasks.create_task(Bridge(self.state).run())
                tasks.create_task(self._app.consumer.watch_cluster())
                await self._app.start()
                failure = self._app.consumer.failure
                while not (self._app.crashed or failure.done()):
                    self.engine.advance(time.time())
                    await asyncio.sleep(0.25)
                self.fail(failure.result() if failure.done() else self._app.crash_reason)
        except ExceptionGroup as errors:
            self.fail(first_error(errors))
