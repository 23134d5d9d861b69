"""A broker, a worker and a job runner that last for one run."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import PIPE

from selector import Policy
from streams.errors import Failure
from streams.kafka.cluster import Cluster
from streams.kafka.embedded import FETCH_WAIT_MS, embedded_broker
from streams.kafka.topics import prepare_topics
from streams.worker.service import Worker
from streams.worker.settings import WorkerSettings

_START_S = 60
_MAX_RESULT_BYTES = 2**21  # more than a producer sends


class Embedded:
    def __init__(
        self,
        cluster: Cluster,
        worker: Worker,
        serving: asyncio.Task[None],
        runner: asyncio.subprocess.Process,
    ) -> None:
        self.cluster, self.worker, self._serving, self._runner = cluster, worker, serving, runner
        self._is_draining = False
        self._results_ended = asyncio.Event()

    async def watch(self) -> None:
        """Raises if the worker or the runner ends unasked."""
        while True:
            if self._serving.done():
                self._serving.result()
                raise Failure("The worker stopped.")
            if self._runner.returncode is not None and not self._is_draining:
                raise Failure(f"The job runner ended with status {self._runner.returncode}.")
            await asyncio.sleep(0.1)

    async def drain(self) -> None:
        """The runner starts no new call. Returns once it has written the results of those under way."""
        self._is_draining = True
        with suppress(ProcessLookupError):
            self._runner.terminate()
        await self._results_ended.wait()

    async def read_results(self, take: Callable[[bytes], None]) -> None:
        """Until it is cancelled. The runner copies them to its output, where none can be lost."""
        assert self._runner.stdout
        while (line := await self._runner.stdout.readline()).endswith(b"\n"):
            take(line)
        self._results_ended.set()
        await asyncio.Future()

    async def wait_until_ready(self) -> None:
        assert self._runner.stdout
        try:
            async with asyncio.timeout(_START_S):
                if not await self._runner.stdout.readline():
                    raise Failure(f"The job runner ended with status {await self._runner.wait()}.")
                while not self.worker.ready:
                    await asyncio.sleep(0.05)
        except TimeoutError:
            raise Failure(f"The worker and its job runner were not ready after {_START_S} s.") from None


@asynccontextmanager
async def embedded(
    policy: Policy, config: Path, catalogs: Sequence[Path], max_jobs: int
) -> AsyncIterator[Embedded]:
    with embedded_broker() as broker:
        settings = WorkerSettings(Cluster(broker, fetch_wait_ms=FETCH_WAIT_MS), "batch", has_own_runner=True)
        await prepare_topics(settings.topics, with_jobs=True)
        # A session of its own keeps a terminal's Ctrl-C away from it.
        runner = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "streams.tools.batch.runner"),
            *map(str, (broker, max_jobs, config, *catalogs)),
            stdin=PIPE,
            stdout=PIPE,
            limit=_MAX_RESULT_BYTES,
            start_new_session=True,
        )
        worker = Worker(policy, settings)
        worker.state.needs_jobs = True
        serving = asyncio.create_task(worker.run("no address"))
        try:
            yield Embedded(settings.cluster, worker, serving, runner)
        finally:
            with suppress(ProcessLookupError):
                runner.kill()
            await runner.communicate()
            worker.stop()
            await asyncio.wait([serving])
