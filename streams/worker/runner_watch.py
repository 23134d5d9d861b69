"""Tells the engine whether a job would be run, so that a request which needs a runner is not left to wait for none."""

import asyncio
import re
from contextlib import suppress

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import GroupAuthorizationFailedError, IncompatibleBrokerVersion, KafkaError

from selector import Completion
from streams.errors import Failure
from streams.kafka import internals
from streams.kafka.topics import JOB_KINDS, connect
from streams.worker.state import WorkerState

_RUNNERS_CALL = re.compile(r"call-[0-9a-f]{24}|job-[0-9a-f]{16}\.\d+")
_TOPICS_S = 5.0
_GROUP_POLL_S = 0.25
_NO_TOPICS = (
    "The jobs and results topics are missing, have too few partitions, or are not this Kafka user's to use."
)
_NO_RUNNER = "No job runner is up. Start `selector jobs`, or run the worker without --no-jobs."


class RunnerWatch:
    """Owns `has_job_topics` and the engine's `runner_problem`. Where Kafka will not say, a runner is taken to be up."""

    def __init__(self, state: WorkerState) -> None:
        self._state, self._cluster = state, state.settings.cluster
        self._asks_group = not state.settings.has_own_runner
        self._is_group_empty = False
        self.has_looked = asyncio.Event()
        state.engine.tables.runner_problem = None if state.needs_jobs else _NO_TOPICS

    async def run(self) -> None:
        while True:
            with suppress(KafkaError, Failure, OSError):
                async with connect(self._cluster) as admin, self._cluster.consumer() as consumer:
                    await self._follow(admin, consumer)
            self.has_looked.set()
            await asyncio.sleep(_TOPICS_S)

    async def _follow(self, admin: AIOKafkaAdminClient, consumer: AIOKafkaConsumer) -> None:
        state = self._state
        while True:
            await self._look_at_topics(consumer)
            for _ in range(int(_TOPICS_S / _GROUP_POLL_S)):
                if self._asks_group:
                    await self._look_at_group(admin)
                problem = _NO_RUNNER if self._is_group_empty else None
                state.engine.tables.runner_problem = problem if state.can_write_jobs else _NO_TOPICS
                self.has_looked.set()
                await asyncio.sleep(_GROUP_POLL_S)

    async def _look_at_topics(self, consumer: AIOKafkaConsumer) -> None:
        state, jobs = self._state, self._cluster.topic("jobs")
        if state.needs_jobs:
            return
        counts = await internals.partition_counts(consumer, map(self._cluster.topic, JOB_KINDS))
        if not counts and state.has_job_topics:
            return  # no broker answered
        state.has_job_topics = len(counts) == len(JOB_KINDS) and min(counts.values()) >= state.partition_count
        if state.has_job_topics and state.settings.has_own_runner:
            # Work may be left from before this process, which would otherwise wait for the next request's runner.
            tps = [TopicPartition(jobs, partition) for partition in range(counts[jobs])]
            state.needs_jobs |= await consumer.beginning_offsets(tps) != await consumer.end_offsets(tps)

    async def _look_at_group(self, admin: AIOKafkaAdminClient) -> None:
        group = f"{self._state.settings.group or self._cluster.prefix}.jobs"
        try:
            (response,) = await admin.describe_consumer_groups([group])
        except (GroupAuthorizationFailedError, IncompatibleBrokerVersion):
            self._asks_group = False
            return
        except KafkaError:
            self._is_group_empty = False
            return
        error_code, _, group_state, *_ = response.groups[0]
        was_empty, self._is_group_empty = (
            self._is_group_empty,
            not error_code and group_state in ("Empty", "Dead"),
        )
        if self._is_group_empty and not was_empty:
            self._close_leases()

    def _close_leases(self) -> None:
        """No runner is left to report these calls."""
        engine = self._state.engine
        for key, lease in list(engine.tables.leases.open.items()):
            attempt, _, call_id = key.partition(":")
            if _RUNNERS_CALL.fullmatch(call_id):
                event = Completion(request_id=call_id, attempt=int(attempt), status="cancelled")
                engine.observe(event, engine.tables.now_s, partition=lease.partition)
