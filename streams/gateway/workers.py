"""Asks the workers over Kafka, and stops waiting for those that do not answer."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from itertools import count
from typing import Any

import orjson
from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from selector import Decision
from selector.loopers.result import Result
from selector.model.bounded import BoundedDict
from selector.model.events import no_call
from streams.errors import Failure
from streams.gateway.reports import ReportBuffer
from streams.gateway.requests import new_id
from streams.gateway.settings import GatewaySettings
from streams.kafka.cluster import Cluster
from streams.kafka.partitioners import key_hash
from streams.kafka.tail import Tail
from streams.rights import missing_right

log = logging.getLogger(__name__)

# A request stays valid this much longer than it is waited for, so that clocks need not agree to the millisecond.
_CLOCK_SLACK_S = 2.0
_PROBE_S = 1.0
_STEPS_PER_WAIT = 25
_MAX_ABANDONED = 10_000


class Workers:
    """Owns the connection, and the partitions that answer. One silence stops all waiting, until previews get through.

    A lease that comes after its caller has stopped waiting is given back.
    """

    def __init__(self, cluster: Cluster, settings: GatewaySettings) -> None:
        self.reports = ReportBuffer(cluster)
        self.answering: list[int] = []
        self.has_tried = asyncio.Event()
        self._cluster, self._topic, self._reply_topic = (
            cluster,
            cluster.topic("requests"),
            settings.reply_topic,
        )
        self._wait_s, self._key_hash = settings.decision_timeout_ms / 1000, key_hash(settings.partitioner)
        self._producer: AIOKafkaProducer | None = None
        self._partition_count, self._turns = 0, count()
        self._waiting: dict[str, asyncio.Future[Decision | None]] = {}
        self._results: dict[str, asyncio.Future[Result]] = {}
        self._abandoned: BoundedDict[str, None] = BoundedDict(_MAX_ABANDONED)
        self._has_timed_out = asyncio.Event()
        self._timeouts: dict[asyncio.Timeout, float] = {}  # each with the `_waited_s` at which it ends
        self._waited_s = 0.0
        self._said = ""

    async def ask(
        self,
        fields: dict[str, Any],
        headers: Sequence[tuple[str, bytes]],
        job_s: float,
        conversation: str | None,
    ) -> Decision | None:
        """None if no worker answers. `job_s` is the further time that a job may take before the decision."""
        if not self.answering:
            return None
        if session_id := fields.get("session_id"):
            if (
                partition := self._key_hash(session_id.encode()) % self._partition_count
            ) not in self.answering:
                return None
        # Only a cache hit depends on a conversation's worker, so another may stand in for it.
        elif (
            not conversation
            or (partition := self._key_hash(conversation.encode()) % self._partition_count)
            not in self.answering
        ):
            partition = self.answering[next(self._turns) % len(self.answering)]
        self.reports.hurry()
        # A job must not begin after we have given up, or its calls would be made twice.
        deadline_s = job_s + self._wait_s + (0 if job_s else _CLOCK_SLACK_S)
        decision = await self._send(
            fields, headers, partition, deadline_s, job_s + self._wait_s * (2 if job_s else 1)
        )
        if decision is None or decision["status"] == "expired":
            self._say(
                "None answered in time."
                if decision is None
                else "A worker found a request too old. Do the clocks agree?"
            )
            self.answering = []
            self._has_timed_out.set()
            return None
        return decision

    async def result(self, decision: Decision, timeout_s: float) -> Result:
        """Call it for every `running` decision, with no await in between. Raises TimeoutError."""
        try:
            return await asyncio.wait_for(self._results[decision["request_id"]], timeout_s)
        finally:
            del self._results[decision["request_id"]]

    async def _send(
        self,
        fields: dict[str, Any],
        headers: Sequence[tuple[str, bytes]],
        partition: int,
        deadline_s: float,
        wait_s: float,
    ) -> Decision | None:
        assert self._producer is not None
        request_id, decision = fields["request_id"], None
        value = orjson.dumps(fields | {"deadline_ms": deadline_s * 1000, "reply_to": self._reply_topic})
        key = fields.get("session_id", request_id).encode()
        answer = self._waiting[request_id] = asyncio.Future()
        if "messages" in fields:  # a result comes by another topic than its decision, and so can come first
            self._results[request_id] = asyncio.Future()
        try:
            async with asyncio.timeout(None) as timeout:
                self._timeouts[timeout] = self._waited_s + wait_s
                sent = await self._producer.send(self._topic, value, key, partition, headers=list(headers))
                sent.add_done_callback(self._note_failure)
                decision = await answer
        except (TimeoutError, KafkaError):
            pass
        finally:
            del self._waiting[request_id]
            self._timeouts.pop(timeout, None)
            if decision is None and "preview" not in fields:
                self._abandoned.put(request_id, None)
                if answer.done() and not answer.cancelled():  # it came just as the waiting ended
                    self._take(answer.result())
            if decision is None or decision["status"] != "running":
                self._results.pop(request_id, None)
        return decision

    def _note_failure(self, sent: asyncio.Future[Any]) -> None:
        if (
            not sent.cancelled()
            and (error := sent.exception())
            and (problem := missing_right(error, "WRITE"))
        ):
            self._say(problem)

    def _take(self, answer: Any) -> None:
        request_id = answer["request_id"]
        waiting: Any = self._results if answer["type"] == "result" else self._waiting
        if (future := waiting.get(request_id)) and not future.done():
            future.set_result(answer)
        elif "lease" in answer and (future or request_id in self._abandoned):
            self.reports.add(no_call(request_id), answer["completion_partition"])

    async def count_waiting_time(self) -> None:
        """A step counts as no longer than it should have taken, or our own busy loop would look like an outage."""
        step_s = self._wait_s / _STEPS_PER_WAIT
        while True:
            began_s = time.monotonic()
            await asyncio.sleep(step_s)
            self._waited_s += min(time.monotonic() - began_s, 1.5 * step_s)
            for timeout in [each for each, due_s in self._timeouts.items() if due_s <= self._waited_s]:
                del self._timeouts[timeout]
                timeout.reschedule(0)

    async def run(self) -> None:
        cluster = self._cluster
        topic = self._reply_topic or cluster.topic("decisions")
        optional = [] if self._reply_topic else [cluster.topic("results")]
        while True:
            try:
                async with AsyncExitStack() as stack:
                    tail = Tail(cluster, topic, optional, self._topic, lambda _, problem: self._say(problem))
                    await stack.enter_async_context(tail)
                    self._producer = await stack.enter_async_context(
                        cluster.plain_producer(max_request_size=2**21)
                    )
                    for kind in ("requests", "completions"):
                        await self._producer.partitions_for(cluster.topic(kind))
                    async with asyncio.TaskGroup() as tasks:
                        for work in (self._listen(tail), self._probe(tail), self.reports.run(self._producer)):
                            tasks.create_task(work)
            except (Failure, KafkaError, OSError) as error:
                self.answering = []
                self._say(
                    str(error) if isinstance(error, Failure) else f"Kafka failed with {type(error).__name__}."
                )
                self.has_tried.set()
                await asyncio.sleep(_PROBE_S)

    async def _listen(self, tail: Tail) -> None:
        async for records in tail.batches():
            for record in records if self._waiting or self._abandoned or self._results else ():
                with suppress(ValueError, KeyError, TypeError):  # not a decision
                    self._take(orjson.loads(record.value or b""))

    async def _probe(self, tail: Tail) -> None:
        async def probe(partition: int) -> None:
            fields = {"request_id": new_id(), "preview": True}
            decision = await self._send(fields, (), partition, self._wait_s + _CLOCK_SLACK_S, self._wait_s)
            if decision and decision["status"] != "expired":
                self.answering.append(partition)

        for tries in count(1):
            self._has_timed_out.clear()
            self._partition_count = tail.partition_counts[self._topic]
            await asyncio.gather(*map(probe, set(range(self._partition_count)).difference(self.answering)))
            if len(self.answering) == self._partition_count:
                self._say("")
                self.has_tried.set()
            elif tries < 4:
                continue  # the first ones also pay for opening connections
            elif not self.has_tried.is_set():
                self._say("None does yet.")
                self.has_tried.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_timed_out.wait(), _PROBE_S)

    def _say(self, problem: str) -> None:
        if problem and problem != self._said:
            log.warning("The gateway decides by itself until a worker answers. %s", problem)
        elif self._said and not problem:
            log.info("The workers answer on every partition.")
        self._said = problem
