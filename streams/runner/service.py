"""The life of one job runner process."""

import asyncio
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from aiokafka.errors import KafkaError

from streams.kafka import internals
from streams.kafka.cluster import Cluster
from streams.kafka.log_reader import partitions_of
from streams.kafka.records import ProducerRecord
from streams.kafka.replies import ReplyWriter
from streams.kafka.tail import Tail
from streams.policy import reload
from streams.policy.files import FileResources, PolicyReader
from streams.providers.http import ProviderClient
from streams.providers.pool_watch import PoolWatch
from streams.runner.context import RunnerContext
from streams.runner.encoding import Batcher
from streams.runner.history import JobHistory
from streams.runner.metrics import RunnerMetrics
from streams.runner.observed import ObservedConsumer
from streams.runner.policies import Policies
from streams.runner.results import ResultJobs
from streams.runner.selections import Selections
from streams.runner.web import serve_http
from streams.tasks import cancel_until_done

log = logging.getLogger(__name__)

MAX_WAITING_SELECTIONS = 1024
# Longer than a worker takes to notice that the group has a member.
_NOTICED_S = 0.4
_CLOSE_S = 2.5


@dataclass(frozen=True)
class RunnerSettings:
    cluster: Cluster
    group: str | None
    session_timeout_s: float
    max_jobs: int
    grace_s: float
    is_child: bool
    on_result: Callable[[bytes], None] | None = None  # gets each result once it is written
    http: tuple[str, int] | None = None
    http_token: str | None = field(default=None, repr=False)


async def run_jobs(reader: PolicyReader, config: Path, settings: RunnerSettings) -> None:
    """Until a signal or, for a worker's child, until the worker is gone."""
    if settings.is_child:
        os.nice(10)  # where they share a core, routing goes first
        threading.Thread(target=_stop_with_parent, daemon=True).start()
    internals.check_aiokafka()
    loaded = reload.stamp(config)
    policies = Policies(reader.read(config, quietly=settings.is_child))
    metrics = RunnerMetrics(policies, settings.max_jobs)
    async with AsyncExitStack() as stack:
        # It listens before Kafka answers and through the drain, so that no liveness probe cuts either short.
        if settings.http:
            serving = serve_http(settings.http, settings.http_token, metrics.problem, metrics.registry)
            log.info("The job runner listens on %s", await stack.enter_async_context(serving))
        await _run(reader, config, loaded, policies, settings, metrics)


async def _run(
    reader: PolicyReader,
    config: Path,
    loaded: object,
    policies: Policies,
    settings: RunnerSettings,
    metrics: RunnerMetrics,
) -> None:
    loop, cluster, stopping = asyncio.get_running_loop(), settings.cluster, asyncio.Event()
    await partitions_of(cluster, cluster.topic("jobs"))  # it says so if the topic is missing
    stack = AsyncExitStack()
    producer = await stack.enter_async_context(cluster.producer(max_batch_size=16_384))
    # A producer of their own, so that a caller's broken topic slows no result.
    replies = ReplyWriter(cluster)
    await stack.enter_async_context(replies.producer)
    history = JobHistory(cluster, await stack.enter_async_context(cluster.consumer(fetch_max_wait_ms=5)))
    client = await stack.enter_async_context(ProviderClient())
    plain_producer = await stack.enter_async_context(cluster.plain_producer(max_request_size=2**21))
    jobs = cluster.topic("jobs")
    tail = await stack.enter_async_context(
        Tail(cluster, jobs, (), jobs, lambda _, problem: log.warning("%s", problem))
    )
    context = RunnerContext(cluster, policies, producer, plain_producer, client)
    pools, batcher = PoolWatch(client, lambda: policies.policy), Batcher(FileResources(config.parent))

    # Two groups, so that a topic full of long jobs holds up no selection.
    group, session_s = f"{settings.group or cluster.prefix}.jobs", settings.session_timeout_s
    selections = Selections(context, batcher)

    async def publish(
        kind: str, partition: int, record: ProducerRecord, is_wanted: Callable[[], bool]
    ) -> int | None:
        offset = await consumers[0].publish(kind, partition, record, is_wanted)
        if offset is not None and settings.http:
            metrics.count_result(record[1])
        if offset is not None and settings.on_result:
            settings.on_result(record[1])
        return offset

    results = ResultJobs(context, history, replies, selections.find, publish)
    consumers: list[ObservedConsumer] = [
        ObservedConsumer(cluster, group, session_s, settings.max_jobs, results, history.load),
        ObservedConsumer(
            cluster, f"{group}.selection", session_s, MAX_WAITING_SELECTIONS, selections, history.load
        ),
    ]
    metrics.consumers = dict(zip(("result", "selection"), consumers, strict=True))
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stopping.set)
    loop.add_signal_handler(signal.SIGHUP, policies.reload_asked.set)
    following = reload.follow(reader, config, loaded, policies, policies.reload_asked, settings.is_child)
    readers = [asyncio.create_task(consumer.run()) for consumer in consumers]
    beside = context.send_reports(), context.admissions.listen(tail), batcher.run(), following, pools.run()
    helpers = [asyncio.create_task(each) for each in beside]
    announcing = asyncio.create_task(_announce(consumers, settings.is_child))
    watched = [*readers, *helpers, asyncio.create_task(stopping.wait())]
    ended, _ = await asyncio.wait(watched, return_when=asyncio.FIRST_COMPLETED)

    metrics.is_stopping = True
    for task in (*readers, announcing):
        cancel_until_done(task)
    with suppress(TimeoutError, KafkaError):
        async with asyncio.timeout(settings.grace_s + _CLOSE_S):
            await asyncio.gather(*(consumer.close(settings.grace_s) for consumer in consumers))
            await context.reports.join()
            for task in helpers:
                cancel_until_done(task)
            await stack.aclose()
    for each in ended:
        each.result()


async def _announce(consumers: list[ObservedConsumer], is_child: bool) -> None:
    for consumer in consumers:
        await consumer.settled.wait()
    await asyncio.sleep(0 if is_child else _NOTICED_S)
    log.info("The job runner is ready.")
    if is_child:
        with suppress(OSError):
            os.write(sys.stdout.fileno(), b"ready\n")


def _stop_with_parent() -> None:
    """The worker holds the other end of this pipe, so it closes however the worker ends."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)
