"""Sends requests and reports, and hands each answer to whoever waits for it."""

import asyncio
import logging
import uuid
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Literal, Self

import orjson
from aiokafka.errors import KafkaError, MessageSizeTooLargeError

from selector import Completion, Decision, Feedback, Request, Started
from selector.loopers.result import Result
from selector.model.bounded import BoundedDict
from selector.model.decision import Choice, reported_names
from selector.model.events import AnswerOutcome, no_call, report_bytes, request_field, with_defaults
from selector.model.prefix_hashes import conversation_key
from streams.client.call import Call
from streams.errors import Failure
from streams.kafka.best_effort import BestEffortSender
from streams.kafka.cluster import Cluster
from streams.kafka.partitioners import key_hash
from streams.kafka.properties import parse
from streams.kafka.tail import Tail
from streams.logs import log_fault
from streams.rights import missing_right

log = logging.getLogger(__name__)

_MAX_ABANDONED = 10_000
_MAX_UNCLAIMED_RESULTS = 10_000
_STOPPED = "The client has stopped reading answers. Open a new one."


class Client:
    """Use it as `async with Client("host:9092") as client`. `security` takes aiokafka's TLS and SASL arguments.

    Without a `reply_topic` it reads every decision in order to find its own, so give each busy service one.
    Choose `partitioner="murmur2"` if Java, Spring or kafkajs send requests of the same sessions.
    """

    def __init__(
        self,
        broker: str,
        *,
        topic_prefix: str = "selector",
        reply_topic: str | None = None,
        partitioner: Literal["crc32", "murmur2"] = "crc32",
        properties: Mapping[str, object] | None = None,
        **security: Any,
    ) -> None:
        self._cluster = Cluster(broker, topic_prefix, security=security, properties=parse(properties or {}))
        self._reply_topic, self._key_hash = reply_topic, key_hash(partitioner)
        self._answer_topic = reply_topic or self._cluster.topic("decisions")
        # One for each call of `result` that is waiting. It is given the reason why no result can be read.
        self._result_problems: set[asyncio.Future[str]] = set()
        # Under a policy that follows no prefixes, requests that begin alike are spread over the workers.
        self._follows_prefixes: bool | None = None
        # An id that is sent again must reach the same worker, though the above may have changed meanwhile.
        self._keys: BoundedDict[str, str] = BoundedDict(_MAX_ABANDONED)
        self._waiting: dict[str, asyncio.Future[Decision]] = {}
        self._abandoned: BoundedDict[str, None] = BoundedDict(_MAX_ABANDONED)
        self._results: BoundedDict[str, asyncio.Future[Result]] = BoundedDict(_MAX_UNCLAIMED_RESULTS)

    async def __aenter__(self) -> Self:
        cluster = self._cluster
        # An id that was answered long ago is answered again on the replies topic, not in the journal.
        optional = [] if self._reply_topic else [cluster.topic("results"), cluster.topic("replies")]
        self._tail = Tail(cluster, self._answer_topic, optional, cluster.topic("requests"), self._cannot_read)
        async with AsyncExitStack() as stack:
            try:
                await stack.enter_async_context(self._tail)
                # A retry may write a request or a report twice, and the worker recognises the repeat.
                self._producer = await stack.enter_async_context(
                    cluster.plain_producer(max_request_size=2**21)
                )
                await self._producer.partitions_for(cluster.topic("completions"))
            except Failure as problem:
                raise ConnectionError(str(problem)) from None
            except KafkaError as error:
                raise _connection_error(error) from error
            self._reports = BestEffortSender(self._producer, cluster.topic("completions"))
            self._listening = asyncio.create_task(self._listen())
            stack.callback(self._listening.cancel)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def route(
        self,
        request: Request | None = None,
        /,
        *,
        timeout: float = 5.0,
        key: str | None = None,
        **fields: Any,
    ) -> Decision:
        """Give a Request, or its fields; the id is then optional. Raises TimeoutError after `timeout` seconds.

        A refusal is a decision too: check its `status`. Requests with one `key` reach one worker. By default it
        is the session's id, or else a hash of the conversation's opening, or else the request's id. Raises
        ValueError if the request is too large for Kafka, and ConnectionError if Kafka refuses anything else.
        Neither affects later requests.
        """
        given = {"request_id": uuid.uuid4().hex, "deadline_ms": timeout * 1000, "reply_to": self._reply_topic}
        if unknown := [name for name in fields if not request_field(name)]:
            raise TypeError(f"A request has no field {', '.join(sorted(unknown))}")
        if fields.get("execute", request and request.execute):
            del given["deadline_ms"]  # it would also end the wait for capacity
        defaults = given | (request.model_dump(exclude_none=True) if request else {})
        request = Request.model_validate(with_defaults(fields, defaults))
        request_id = request.request_id
        record_key = (key or request.session_id or self._default_key(request)).encode()
        if self._listening.done():
            raise ConnectionError(_STOPPED)
        if request_id in self._waiting:
            return await asyncio.wait_for(asyncio.shield(self._waiting[request_id]), timeout)
        self._abandoned.pop(request_id, None)
        answer = self._waiting[request_id] = asyncio.Future[Decision]()
        try:
            async with asyncio.timeout(timeout):
                try:
                    await self._send(request.model_dump_json(exclude_none=True).encode(), record_key)
                except (ValueError, ConnectionError) as error:
                    _fail(answer, error)  # so that others who wait for this id learn of it too
                decision = await asyncio.shield(answer)
                if "lease" in decision and (request.messages or request.prompt):
                    self._follows_prefixes = self._follows_prefixes or "prefix_cache" in decision
                return decision
        except BaseException:
            self._abandoned.put(request_id, None)
            raise
        finally:
            del self._waiting[request_id]

    def _default_key(self, request: Request) -> str:
        if not (request.messages or request.prompt):
            return request.request_id
        if (key := self._keys.get(request.request_id)) is None:
            conversation = None if self._follows_prefixes is False else conversation_key(request)
            self._keys.put(request.request_id, key := conversation or request.request_id)
        return key

    async def _send(self, value: bytes, key: bytes) -> None:
        topic = self._cluster.topic("requests")
        partition = self._key_hash(key) % self._tail.partition_counts[topic]
        try:
            await self._producer.send_and_wait(topic, value, key, partition)
        except MessageSizeTooLargeError as error:
            raise ValueError(
                f"The request has {len(value):,} bytes, which is too large for {topic}."
                " Send input_tokens in place of the text, or less of it."
            ) from error
        except KafkaError as error:
            raise _connection_error(error) from error

    async def _listen(self) -> None:
        try:
            async for records in self._tail.batches():
                for record in records:
                    if self._waiting or self._abandoned or self._results:
                        with suppress(ValueError, KeyError, TypeError, AttributeError):  # not a decision
                            await self._take(orjson.loads(record.value or b""))
        except Exception as error:
            log_fault(log, f"Reading answers failed with {type(error).__name__}.", error)
        finally:
            self._cannot_read(self._answer_topic, _STOPPED)

    async def _take(self, decision: Any) -> None:
        if decision.get("type") == "result":
            self._keep_result(decision)
        # A repeated decision finds nobody waiting, and is dropped.
        elif (answer := self._waiting.get(decision["request_id"])) and not answer.done():
            if decision["status"] == "running" and not decision.get("preview"):
                self._result_for(decision["request_id"])
            answer.set_result(decision)
        elif self._abandoned.pop(decision["request_id"], True) is None:
            await self._came_late(decision)

    def _cannot_read(self, topic: str, problem: str) -> None:
        if topic == self._answer_topic:
            for answer in self._waiting.values():
                _fail(answer, ConnectionError(problem))
        elif topic == self._cluster.topic("replies"):
            return self._tail.drop(topic)
        for waiter in self._result_problems:
            if not waiter.done():
                waiter.set_result(problem)

    async def _came_late(self, decision: Decision) -> None:
        if "lease" in decision:
            await self._report(no_call(decision["request_id"]), decision)
        elif decision["status"] == "running":
            self._result_for(decision["request_id"])  # it runs anyway, and a retry with this id may want it

    def _keep_result(self, result: Result) -> None:
        # It comes by another topic or producer than its decision, and so can come first.
        request_id = result["request_id"]
        is_ours = any(request_id in each for each in (self._results, self._waiting, self._abandoned))
        if is_ours and not (future := self._result_for(request_id)).done():
            future.set_result(result)

    def _result_for(self, request_id: str) -> asyncio.Future[Result]:
        if (future := self._results.get(request_id)) is None:
            self._results.put(request_id, future := asyncio.Future())
        return future

    async def result(self, decision: Decision, *, timeout: float = 300.0) -> Result:
        """The end of a `running` decision that this client was given. A failed job is a result too.

        After a TimeoutError or a ConnectionError the job runs on, and its result can be awaited again.
        """
        if (future := self._results.get(decision["request_id"])) is None:
            raise ValueError(
                f"No job's result is awaited for this decision, whose status is {decision['status']}."
            )
        self._result_problems.add(problem := asyncio.Future[str]())
        try:
            either: list[asyncio.Future[Any]] = [future, problem]
            await asyncio.wait(either, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._result_problems.remove(problem)
        if not future.done():
            raise ConnectionError(problem.result()) if problem.done() else TimeoutError()
        self._results.pop(decision["request_id"], None)
        return future.result()

    async def feedback(
        self,
        decision: Decision,
        *,
        user_id: str | None,
        score: float | None = None,
        model: str | None = None,
        loser: str | None = None,
        outcome: AnswerOutcome | None = None,
    ) -> None:
        """Rate an answer from 0 to 1, or name the model that it beat. Name `model` if a fallback or a job answered.

        An `outcome` says how well the model suited the request, for a route with adaptation.
        `user_id` has no default, because None teaches the one profile that all anonymous requests share.
        """
        said: dict[str, Any] = {"model": model or decision.get("model"), "score": score, "loser": loser}
        if outcome is not None:
            said |= {"outcome": outcome, "route": decision.get("route"), "recipe": decision.get("recipe")}
        if said["model"] is None:
            raise ValueError("The decision has no model, so the feedback must name one.")
        await self._report(Feedback(request_id=decision["request_id"], user_id=user_id, **said), decision)

    @asynccontextmanager
    async def call(self, decision: Decision, attempt: int = 0) -> AsyncIterator[Call]:
        """Times a call and reports it, also on an exception or cancellation. Attempt 1 is the first fallback."""
        if "model" not in decision:
            raise ValueError(f"The decision has no model to call: {decision['message']}")
        choice: Choice = decision["fallback_chain"][attempt - 1] if attempt else decision
        names = reported_names(choice)
        identity: dict[str, Any] = {"request_id": decision["request_id"], "attempt": attempt, **names}
        if attempt:
            await self._report(Started(**identity), decision)
        call = Call(choice)
        try:
            yield call
        except BaseException as error:
            call._blame(error)  # noqa: SLF001
            raise
        finally:
            completion = Completion(**identity, duration_ms=call._elapsed_ms(), **call._fields)  # noqa: SLF001
            await asyncio.shield(self._report(completion, decision))

    async def _report(self, event: Started | Completion | Feedback, decision: Decision) -> None:
        """Queued, not awaited: the caller's reply never waits for telemetry. Closing the client flushes it."""
        await self._reports.send(
            report_bytes(event), event.request_id.encode(), decision["completion_partition"]
        )


def _connection_error(error: KafkaError) -> ConnectionError:
    return ConnectionError(missing_right(error, "WRITE") or f"Kafka failed with {type(error).__name__}.")


def _fail(answer: asyncio.Future[Decision], error: Exception) -> None:
    if not answer.done():
        answer.set_exception(error)
        answer.exception()  # or asyncio would log it, if its waiter has just timed out
