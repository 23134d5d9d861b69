"""The life of one job runner process."""

import asyncio
import logging
import os
import signal
import sys
import threading
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from aiokafka.errors import KafkaError

from streams import reload
from streams.files import Beside, PolicyReader
from streams.jobs.archive import Archive
from streams.jobs.calls import open_session
from streams.jobs.desk import Desk
from streams.jobs.encoding import Batcher
from streams.jobs.lane import Lane
from streams.jobs.loopers import Loopers
from streams.jobs.policies import Policies
from streams.jobs.selections import Selections
from streams.log_reader import places_of
from streams.settings import Cluster

log = logging.getLogger(__name__)

MAX_WAITING_SELECTIONS = 1024
_GRACE_S = 3.0
_CLOSE_S = 2.5


@dataclass(frozen=True)
class RunnerSettings:
    cluster: Cluster
    group: str | None
    session_timeout_s: float
    max_jobs: int
    is_child: bool


async def run_jobs(reader: PolicyReader, config: Path, settings: RunnerSettings) -> None:
    """Until a signal or, for a worker's child, until the worker is gone."""
    loop, cluster, stopping = asyncio.get_running_loop(), settings.cluster, asyncio.Event()
    if settings.is_child:
        os.nice(10)  # where they share a core, routing goes first
        threading.Thread(target=_stop_with_parent, daemon=True).start()
    loaded = reload.stamp(config)
    policies = Policies(reader.read(config, quietly=settings.is_child))
    partition_count = len(await places_of(cluster, cluster.topic("jobs")))
    stack = AsyncExitStack()
    producer = await stack.enter_async_context(cluster.producer(max_batch_size=16_384))
    # A producer of their own, so that a caller's broken topic slows no result.
    replies = await stack.enter_async_context(cluster.producer(enable_idempotence=False, acks="all"))
    archive = Archive(cluster, await stack.enter_async_context(cluster.consumer(fetch_max_wait_ms=5)))
    desk = Desk(cluster, policies, producer, await stack.enter_async_context(open_session()))
    batcher = Batcher(Beside(config.parent))

    # Two groups, so that a topic full of long jobs holds up no selection.
    group, session_s = f"{settings.group or cluster.prefix}.jobs", settings.session_timeout_s
    loopers = Loopers(desk, archive, replies, partition_count, lambda: lanes[0].publishing())
    lanes: list[Lane] = [
        Lane(cluster, group, session_s, settings.max_jobs, loopers.work_for, archive.learn_finished),
        Lane(
            cluster,
            f"{group}.selection",
            session_s,
            MAX_WAITING_SELECTIONS,
            Selections(desk, batcher).work_for,
        ),
    ]
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stopping.set)
    loop.add_signal_handler(signal.SIGHUP, policies.reload_asked.set)
    following = reload.follow(reader, config, loaded, policies, policies.reload_asked, settings.is_child)
    readers = [asyncio.create_task(lane.run()) for lane in lanes]
    helpers = [asyncio.create_task(each) for each in (desk.send_reports(), batcher.run(), following)]
    announcing = asyncio.create_task(_announce(lanes, settings.is_child))
    watched = [*readers, *helpers, asyncio.create_task(stopping.wait())]
    ended, _ = await asyncio.wait(watched, return_when=asyncio.FIRST_COMPLETED)

    for task in (*readers, announcing):
        task.cancel()
    with suppress(TimeoutError, KafkaError):
        async with asyncio.timeout(_GRACE_S + _CLOSE_S):
            await asyncio.gather(*(lane.close(_GRACE_S) for lane in lanes))
            await desk.reports.join()
            await stack.aclose()
    for each in ended:
        each.result()


async def _announce(lanes: list[Lane], is_child: bool) -> None:
    for lane in lanes:
        await lane.settled.wait()
    log.info("The job runner is ready.")
    if is_child:
        with suppress(OSError):
            os.write(sys.stdout.fileno(), b"ready\n")


def _stop_with_parent() -> None:
    """The worker holds the other end of this pipe, so it closes however the worker ends."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)
