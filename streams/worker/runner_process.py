"""Keeps a job runner going beside a worker, in a process of its own so that no job can stall an answer."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from subprocess import PIPE

from streams.errors import Failure
from streams.worker.service import Worker

log = logging.getLogger(__name__)

_LOOK_S = 0.1
_RESTART_S = 2.0
_STOP_S = 3.0  # beyond the runner's grace


async def supervise(worker: Worker, command: Sequence[str] | None) -> None:
    """Returns once the worker is stopping and its runner has ended."""
    stopping = asyncio.create_task(worker.stopping.wait())
    while command and not stopping.done():
        if not (worker.state.partition_count and worker.state.needs_jobs):
            await asyncio.wait([stopping], timeout=_LOOK_S)
            continue
        # A session of its own keeps a terminal's signals away: closing its input is the one way to stop it.
        try:
            child = await asyncio.create_subprocess_exec(
                *command, stdin=PIPE, stdout=PIPE, start_new_session=True
            )
        except OSError as error:
            return worker.fail(Failure(f"Cannot start the job runner: {error.strerror}."))
        assert child.stdin
        ended = asyncio.create_task(_watch(child, worker))
        await asyncio.wait([ended, stopping], return_when=asyncio.FIRST_COMPLETED)
        child.stdin.close()
        if not stopping.done():
            log.error("The job runner ended with status %s. Starting it again.", child.returncode)
            await asyncio.wait([stopping], timeout=_RESTART_S)
        elif not (await asyncio.wait([ended], timeout=worker.settings.grace_s + _STOP_S))[0]:
            with suppress(ProcessLookupError):
                child.kill()


async def _watch(child: asyncio.subprocess.Process, worker: Worker) -> None:
    """The worker is not ready while a runner that has died is starting again."""
    assert child.stdout
    if await child.stdout.readline():
        worker.awaits_runner = False
    await child.wait()
    worker.awaits_runner = True
