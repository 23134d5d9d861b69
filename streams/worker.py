"""The life of one worker process: start, serve, rebalance, stop."""

import asyncio
import logging
import secrets
import time
from contextlib import suppress

from selector import Engine, Policy
from streams.agents import Agents
from streams.outbox import Outbox
from streams.settings import WorkerSettings
from streams.topics import prepare_topics
from streams.transport import App, Offsets

log = logging.getLogger(__name__)

_FLUSH_S = 3.0
_CLOSE_S = 2.0


class Worker:
    def __init__(self, policy: Policy, settings: WorkerSettings) -> None:
        self.settings = settings
        self.engine = Engine(
            policy, seed=settings.seed, worker=settings.worker_id, run_id=secrets.token_hex(6)
        )
        self.agents = Agents(settings, self.engine, Outbox(settings.cluster, self.fail))
        self.app = App(self)
        self.agents.register(self.app)
        self.error: BaseException | None = None
        self._stopping = asyncio.Event()

    @property
    def ready(self) -> bool:
        return bool(self.app.consumer.consuming)

    def stop(self) -> None:
        self._stopping.set()

    def fail(self, error: BaseException) -> None:
        self.error = self.error or error
        self.stop()

    async def run(self) -> None:
        """Serve until `stop`. Raises what ended it, if it was not that."""
        serving = asyncio.create_task(self._serve())
        await self._stopping.wait()
        serving.cancel()
        await self._shut_down()
        if self.error is not None:
            raise self.error

    async def _serve(self) -> None:
        try:
            await prepare_topics(self.settings)
            await self.agents.outbox.start()
            await self.app.start()
            while not self.app.crashed:
                self.engine.advance(time.time())
                await asyncio.sleep(0.25)
            self.fail(self.app.crash_reason)
        except Exception as error:
            self.fail(error)

    async def _shut_down(self) -> None:
        # Every step has a limit, because none of them ends once the broker is gone.
        await self.app.consumer.drain()
        steps = [self.app.consumer.kafka.stop(), self.agents.outbox.stop(), self.app.stop()]
        await asyncio.wait([asyncio.ensure_future(step) for step in steps], timeout=_CLOSE_S)

    async def take_over(self, committed: Offsets, kept: set[int]) -> Offsets:
        partitions = {tp.partition for tp in committed}
        self.engine.own(kept)
        self.engine.own(partitions)
        log.info("Serving partitions %s.", sorted(partitions))
        return committed

    async def hand_over(self) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.agents.outbox.flush(), _FLUSH_S)
            return True
        return False

    async def wait_for_room(self) -> None:
        await self.agents.outbox.wait_for_room()
