"""Asks the workers whether a call may be made now, so that one count holds for all runners and all other callers."""

import asyncio
import logging
import secrets
from collections.abc import Callable
from itertools import count
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import orjson
from aiokafka import AIOKafkaProducer, ConsumerRecord
from aiokafka.errors import KafkaError

from selector import Completion, Started
from selector.model.bounded import BoundedDict
from selector.model.events import no_call, report_bytes
from streams.kafka.cluster import Cluster
from streams.kafka.records import is_transient
from streams.kafka.tail import Tail
from streams.logs import is_worth_logging
from streams.wire.admissions import Admission, Answer, admission_of

log = logging.getLogger(__name__)

ANSWER_S = 30.0
_MAX_USED = 20_000
NO_ANSWER: Answer = {"wait_ms": 100}


class Asker(NamedTuple):
    """The job that a call belongs to."""

    request_id: str
    partition: int
    offset: int
    queue: str
    is_for_selection: bool = False


class Admissions:
    """Owns the questions that wait for an answer. A lease that comes when nobody waits for it is given back."""

    def __init__(
        self, cluster: Cluster, producer: AIOKafkaProducer, report: Callable[[int, Completion], object]
    ) -> None:
        self._cluster, self._producer, self._report = cluster, producer, report
        self._runner, self._numbers, self._unanswered = secrets.token_hex(8), count(), 0
        self._waiting: dict[bytes, asyncio.Future[Answer]] = {}
        # A worker that takes over answers some questions a second time.
        self._used: BoundedDict[tuple[str, int], None] = BoundedDict(_MAX_USED)
        # The calls that go on asking until they are admitted, and whether a late answer has given them their lease.
        self._patient: dict[tuple[str, int], bool] = {}
        self._locks: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()

    async def listen(self, tail: Tail) -> None:
        prefix = self._runner.encode()
        async for records in tail.batches():
            for record in records:
                if record.key and record.key.startswith(prefix) and (admission := admission_of(record)):
                    call = admission.call_id, admission.attempt
                    if (waiting := self._waiting.get(record.key)) and not waiting.done():
                        waiting.set_result(orjson.loads(record.value))
                        if admission.is_granted:
                            self._used.put(call, None)
                    elif admission.is_granted and call in self._patient:
                        self._patient[call] = True
                    elif admission.is_granted and call not in self._used:
                        self._give_back(record.partition, *call)
            await asyncio.sleep(0)

    def _give_back(self, partition: int, call_id: str, attempt: int) -> None:
        self._report(partition, no_call(call_id).model_copy(update={"attempt": attempt}))

    def close_if_orphaned(self, record: ConsumerRecord, admission: Admission) -> None:
        """For an answer on a partition that is now ours. If its call did report, the worker ignores this."""
        if admission.is_granted and admission.runner != self._runner:
            event = Completion(request_id=admission.call_id, attempt=admission.attempt, status="cancelled")
            self._report(record.partition, event)

    async def ask(self, asker: Asker, value: bytes, timeout_s: float = ANSWER_S, **fields: Any) -> Answer:
        """`fields` are the admission's own. With no answer in time, the caller is told to ask again."""
        key = f"{self._runner}-{next(self._numbers)}"
        admission = Admission(
            version=1,
            id=key,
            runner=self._runner,
            is_for_selection=asker.is_for_selection,
            parent_id=asker.request_id,
            offset=asker.offset,
            queue=asker.queue,
            **fields,
        )
        answer = self._waiting[key.encode()] = asyncio.Future()
        try:
            async with asyncio.timeout(timeout_s):
                topic, headers = self._cluster.topic("requests"), admission.as_headers()
                await self._producer.send_and_wait(
                    topic, value, key.encode(), asker.partition, headers=headers
                )
                return await answer
        except BaseException as error:
            if answer.done() and not answer.cancelled() and answer.result().keys() <= {"decision"}:
                self._give_back(asker.partition, admission.call_id, admission.attempt)
            if not (isinstance(error, KafkaError | TimeoutError) and is_transient(error)):
                raise
            self._unanswered += 1
            if is_worth_logging(self._unanswered):
                log.warning(
                    "No worker has answered in time, so calls wait (%d times so far).", self._unanswered
                )
            return NO_ANSWER
        finally:
            del self._waiting[key.encode()]

    async def ask_for_call(self, asker: Asker, event: Started) -> Answer:
        fields = {"kind": "call", "call_id": event.request_id, "attempt": event.attempt or 0}
        return await self.ask(asker, report_bytes(event), ANSWER_S, **fields)

    async def wait_for_call(self, asker: Asker, event: Started) -> str | None:
        """Returns once the call has its lease, or with the reason why it never will."""
        self._patient[call := (event.request_id, event.attempt or 0)] = False
        try:
            return await self._ask_until_answered(asker, event)
        finally:
            if self._patient.pop(call) and call not in self._used:
                self._give_back(asker.partition, *call)

    async def _ask_until_answered(self, asker: Asker, event: Started) -> str | None:
        key = asker.queue, event.model, event.deployment
        if key not in self._locks and "wait_ms" not in (answer := await self.ask_for_call(asker, event)):
            return answer.get("problem")
        # Of the calls that wait for the same capacity only the first asks.
        async with self._locks.setdefault(key, asyncio.Lock()):
            while "wait_ms" in (answer := await self.ask_for_call(asker, event)):
                await asyncio.sleep(answer["wait_ms"] / 1000)
        return answer.get("problem")
