"""Follows the policy file while the worker runs."""

import asyncio
import logging
from contextlib import suppress
from pathlib import Path

from streams.errors import BadInput
from streams.files import PolicyReader
from streams.worker import Worker

log = logging.getLogger(__name__)

_LOOK_S = 0.5


def stamp(path: Path) -> object:
    """Changes when the file does, also when a symlink on the way to it is swapped."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


async def follow(
    reader: PolicyReader, path: Path, loaded: object, worker: Worker, asked: asyncio.Event
) -> None:
    """Reload when `asked`, and when the file has changed and then held still, so as not to read half of it."""
    seen = loaded
    while True:
        with suppress(TimeoutError):
            await asyncio.wait_for(asked.wait(), _LOOK_S)
        before, seen = seen, stamp(path)
        if not (asked.is_set() or before == seen != loaded):
            continue
        asked.clear()
        loaded = seen
        try:
            policy = await asyncio.to_thread(reader.read, path)
        except BadInput as problem:
            worker.reload_error = str(problem)
            log.error(
                "Policy %s stays in force, because the new file cannot be used:\n%s",
                worker.engine.policy.version,
                problem,
            )
        else:
            worker.reload_error = None
            worker.engine.reload(policy)
            log.info("Policy %s is in force.", policy.version)
