"""The process of the embedded broker's job runner: BROKER MAX_JOBS CONFIG [CATALOG]..."""

import logging
import os
import sys
import threading
import time
from pathlib import Path

from streams.errors import Failure
from streams.kafka.cluster import Cluster
from streams.kafka.embedded import FETCH_WAIT_MS
from streams.loop import run_loop
from streams.policy.files import PolicyReader
from streams.runner.service import RunnerSettings, run_jobs

# The calls' own timeouts end them sooner, and the user can always stop waiting.
_GRACE_S = 3600.0
_SESSION_TIMEOUT_S = 8.0


def _copy_to_parent(result: bytes) -> None:
    """The embedded broker drops old records though nobody has read them, so a burst of long answers would lose some.

    A pipe makes the writer wait instead.
    """
    sys.stdout.buffer.write(result + b"\n")
    sys.stdout.buffer.flush()


def _end_with_parent(parent: int) -> None:
    """The broker goes with the parent, so no grace would save an answer, and a further call would be wasted."""
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)


def main(broker: str, max_jobs: str, config: str, *catalogs: str) -> None:
    threading.Thread(target=_end_with_parent, args=[os.getppid()], daemon=True).start()
    logging.basicConfig(format="%(levelname)s: %(message)s", level=logging.WARNING)
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    settings = RunnerSettings(
        cluster=Cluster(broker, fetch_wait_ms=FETCH_WAIT_MS),
        group=None,
        session_timeout_s=_SESSION_TIMEOUT_S,
        max_jobs=int(max_jobs),
        is_child=True,
        grace_s=_GRACE_S,
        on_result=_copy_to_parent,
    )
    try:
        run_loop(run_jobs(PolicyReader.with_catalogs(map(Path, catalogs)), Path(config), settings))
    except Failure as failure:
        sys.exit(str(failure))


if __name__ == "__main__":
    main(*sys.argv[1:])
