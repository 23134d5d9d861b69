"""What a worker needs of its process: signals, HTTP and garbage collection that stalls no answer."""

import asyncio
import signal
from collections.abc import Sequence
from pathlib import Path

from streams import tracing
from streams.loop import collect_garbage_rarely, run_loop
from streams.policy import reload
from streams.policy.files import PolicyReader
from streams.worker.runner_process import supervise
from streams.worker.service import Worker
from streams.worker.settings import WorkerSettings
from streams.worker.web.history import History
from streams.worker.web.server import serve_http


def run_until_signal(
    reader: PolicyReader,
    config: Path,
    shadow: Path | None,
    settings: WorkerSettings,
    runner_command: Sequence[str] | None,
) -> None:
    loaded, policy = reload.stamp(config), reader.read(config)

    shadow_policy = reader.read(shadow) if shadow else None

    async def main() -> None:
        tracing.start("worker")
        worker = Worker(policy, settings, shadow_policy)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, worker.stop)
        asked = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, asked.set)
        collect_garbage_rarely()
        async with serve_http(worker, history := History(worker)) as address:
            worker.awaits_runner = runner_command is not None and policy.needs_jobs
            supervising = asyncio.create_task(supervise(worker, runner_command))
            try:
                await worker.run(address, history.run(), reload.follow(reader, config, loaded, worker, asked))
            finally:
                await asyncio.wait([supervising])

    run_loop(main())
