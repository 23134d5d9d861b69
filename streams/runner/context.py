"""What both kinds of job work with: the policy, HTTP, Kafka, and the reports of their calls."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

from aiokafka import AIOKafkaProducer, ConsumerRecord
from aiokafka.errors import KafkaError

from selector import Completion, Started
from selector.loopers.job import Job
from selector.loopers.result import Result
from selector.model.events import report_bytes
from streams import tracing
from streams.kafka.cluster import SURELY_ACCEPTED_BYTES, Cluster
from streams.kafka.records import ProducerRecord, is_transient, size_of
from streams.logs import is_worth_logging, log_fault
from streams.providers.http import ProviderClient
from streams.rights import missing_right
from streams.runner.admissions import Admissions, Asker
from streams.runner.calls import execute
from streams.runner.policies import Policies
from streams.runner.steps import Steps

log = logging.getLogger(__name__)

_MAX_UNSENT_REPORTS = 100_000
_RETRY_S, _GIVE_UP_S = 1.0, 600.0


class _Report(NamedTuple):
    partition: int
    event: Started | Completion
    done: asyncio.Future[None]
    made_s: float


class RunnerContext:
    """Owns the queue of reports, which reach the completions topic in order, unless Kafka fails and one is sent again."""

    def __init__(
        self,
        cluster: Cluster,
        policies: Policies,
        producer: AIOKafkaProducer,
        plain_producer: AIOKafkaProducer,
        client: ProviderClient,
    ) -> None:
        tracing.start("runner")
        self.cluster, self.policies, self.producer, self.client = cluster, policies, producer, client
        # For reports and admissions, so that one which fails cannot break the writing of other records.
        self._plain_producer = plain_producer
        self.admissions = Admissions(cluster, plain_producer, self.report)
        self._unreached = self._lost_reports = 0
        self.reports: asyncio.Queue[_Report] = asyncio.Queue()

    def report(self, partition: int, event: Started | Completion) -> asyncio.Future[None]:
        """The future is done once the report is written or lost."""
        done = asyncio.Future[None]()
        if self.reports.qsize() < _MAX_UNSENT_REPORTS:
            self.reports.put_nowait(_Report(partition, event, done, time.monotonic()))
        else:
            done.set_result(None)  # its lease ends by expiry
        return done

    async def execute(
        self,
        job: Job,
        partition: int,
        asker: Asker | None = None,
        steps: Steps | None = None,
        on_admitted: Callable[[], None] = lambda: None,
    ) -> Result:
        """Without an `asker`, as for a job that an older worker wrote, the calls are made without admission."""
        reported = []

        def report(event: Started | Completion) -> None:
            on_admitted()
            reported.append(self.report(partition, event))

        admit = partial(self.admissions.wait_for_call, asker) if asker else None
        result = await execute(job, self.client, report, admit, steps)
        if asker and reported:  # once a job has its result, nobody else would close its leases
            await asyncio.wait(reported)
        if any(call.get("problem") == "unreachable" for call in result["calls"]):
            self._unreached += 1
            if is_worth_logging(self._unreached):
                log.warning(
                    "Cannot connect to the looper endpoint or a verifier (%d jobs so far).", self._unreached
                )
        return result

    async def send_reports(self) -> None:
        topic = self.cluster.topic("completions")
        while True:
            report = await self.reports.get()
            value, key = report_bytes(report.event), report.event.request_id.encode()
            try:
                sent = await self._plain_producer.send(topic, value, key, report.partition)
            except KafkaError as error:
                (sent := asyncio.Future()).set_exception(error)
            sent.add_done_callback(partial(self._sent, report))

    def _sent(self, report: _Report, sent: asyncio.Future[Any]) -> None:
        """A lost completion would leave its lease open, so a report outlasts an outage. The worker ignores a repeat."""
        self.reports.task_done()
        if not sent.cancelled() and (error := sent.exception()):
            if is_transient(error) and time.monotonic() < report.made_s + _GIVE_UP_S:
                asyncio.get_running_loop().call_later(_RETRY_S, self.reports.put_nowait, report)
                return
            self._lost_reports += 1
            if is_worth_logging(self._lost_reports):
                cause = missing_right(error, "WRITE") or f"Kafka failed with {type(error).__name__}."
                log.warning("A call's report was lost (%d so far). %s", self._lost_reports, cause)
        if not report.done.done():
            report.done.set_result(None)

    async def write(self, kind: str, partition: int, record: ProducerRecord) -> int:
        """Returns its offset, once Kafka has it."""
        key, value, headers = record
        topic = self.cluster.topic(kind)
        # A record that the broker refuses leaves a gap in its producer's sequence, and later writes then fail.
        async with (
            nullcontext(self.producer)
            if size_of(record) <= SURELY_ACCEPTED_BYTES
            else self.cluster.producer() as producer
        ):
            return int(
                (await producer.send_and_wait(topic, value, key, partition, headers=list(headers))).offset
            )


def own_fault(record: ConsumerRecord, error: Exception) -> str:
    message = (
        f"The job at {record.topic}[{record.partition}]@{record.offset} failed with {type(error).__name__}."
    )
    log_fault(log, message, error)
    return message
