"""Looper jobs: run each once, and publish its result."""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import cast

import orjson
from aiokafka import AIOKafkaProducer, ConsumerRecord
from aiokafka.errors import KafkaError, MessageSizeTooLargeError
from pydantic_core import to_json

from selector import Decision, InvalidEvent, Policy, Request
from selector.events import REQUESTS
from selector.loopers.result import Result
from selector.policy import Route
from selector.stages.routing import edited
from streams.dead_letters import letter
from streams.jobs import pauses
from streams.jobs.archive import Archive, JobName
from streams.jobs.desk import Desk, own_fault
from streams.jobs.lane import Work
from streams.jobs.pauses import Pause
from streams.jobs.records import Slip, has_slip, slip_of
from streams.parcels import is_transient
from streams.wire import Wrapping, event_of

log = logging.getLogger(__name__)

_REPLY_S = 10.0


class Loopers:
    def __init__(
        self,
        desk: Desk,
        archive: Archive,
        replies: AIOKafkaProducer,
        partition_count: int,
        publishing: Callable[[], AbstractAsyncContextManager[None]],
    ) -> None:
        self._desk, self._archive, self._replies = desk, archive, replies
        self._partition_count = partition_count
        self._publishing = publishing
        self._running: set[JobName] = set()

    def work_for(self, record: ConsumerRecord) -> Work | None:
        if (slip := slip_of(record)) is None:
            return self._unreadable(record) if has_slip(record) else None
        return self._run(record, slip) if slip.step == "looper" else None

    async def _unreadable(self, record: ConsumerRecord) -> None:
        message = "This release cannot read the job. Is the runner older than the worker?"
        log.error("%s", message)
        await self._desk.write("dead-letters", 0, letter(record, "unreadable_job", message, None))

    async def _run(self, record: ConsumerRecord, slip: Slip) -> None:
        try:
            request = event_of(record, REQUESTS, Request)
        except InvalidEvent:
            return await self._unreadable(record)
        name = request.request_id, record.partition, slip.offset
        if name in self._running:
            return
        self._running.add(name)
        try:
            if name not in self._archive.finished:
                value = await self._publish(await self._result(request, record, slip), record, name)
            else:
                # Its reply may have been lost with the runner that wrote the result.
                value = await self._written(name) if slip.reply_to else None
            if slip.reply_to and value:
                await self._reply(record, slip.reply_to, value)
        finally:
            self._running.discard(name)

    async def _written(self, name: JobName) -> bytes | None:
        record = await self._archive.read("results", name[1], self._archive.finished[name])
        return record.value if record else None

    async def _result(self, request: Request, record: ConsumerRecord, slip: Slip) -> Result:
        policy, route = await self._desk.policies.route_of(slip)
        try:
            result = await self._looped(request, record.partition, slip, policy, route)
        except Exception as error:
            if is_transient(error):
                raise
            result = _error(request, "internal_error", own_fault(record, error))
        result["policy_version"], result["route"], result["time"] = policy.version, slip.route, time.time()
        result["source"] = {"partition": record.partition, "offset": slip.offset}
        return result

    async def _looped(
        self, request: Request, partition: int, slip: Slip, policy: Policy, route: Route | None
    ) -> Result:
        owner, pause = (slip.recipe, slip.route, request.tenant), None
        if route and route.algorithm == "workflows" and (address := pauses.address_in(request)):
            if (pause := await self._pause_at(*address)) is None or pause.owner != owner:
                return _error(request, "pause_expired", "No paused workflow waits for this tool result.")
            request = pause.reveal(request)
        if route and route.edits:
            request = edited(request, route.edits, cast(Decision, {}))
        if route is None or route.looper is None:
            return _error(request, "policy_changed", "The policy no longer has this looper's route.")
        if (job := self._desk.job(route.looper, request, slip, policy, route, pause and pause.state)) is None:
            return _error(
                request, "policy_changed", "The policy no longer allows the calls that were planned."
            )
        result = await self._desk.execute(job, partition)
        if job.paused is not None:
            pause = Pause(
                version=1,
                secret=pauses.new_secret(),
                owner=owner,
                expires_s=time.time() + job.integration.flow.state.ttl_seconds,
                call_ids=[str(call.get("id")) for call in pauses.calls_in(result)],
                state=job.paused,
            )
            try:
                offset = await self._desk.write("jobs", partition, (None, to_json(pause), ()))
            except MessageSizeTooLargeError:
                return _too_large(result)
            pause.disguise(result, partition, offset)
        return result

    async def _pause_at(self, partition: int, offset: int, secret: str) -> Pause | None:
        record = (
            await self._archive.read("jobs", partition, offset) if partition < self._partition_count else None
        )
        # A job's value is a caller's own text, and could be made to look like a pause. It has a slip.
        pause = Pause.read(record.value) if record and not record.headers else None
        is_waiting = pause and secrets.compare_digest(pause.secret, secret) and time.time() < pause.expires_s
        return pause if is_waiting else None

    async def _publish(self, result: Result, record: ConsumerRecord, name: JobName) -> bytes | None:
        value, headers = to_json(result), Wrapping.of(record).journal_headers(result)
        async with self._publishing():
            if name in self._archive.finished:  # by another runner, while this one was cut off
                return None
            try:
                offset = await self._desk.write("results", record.partition, (record.key, value, headers))
            except MessageSizeTooLargeError:
                value = to_json(_too_large(result))
                offset = await self._desk.write("results", record.partition, (None, value, headers))
            self._archive.note(name, offset)
        return value

    async def _reply(self, record: ConsumerRecord, topic: str, value: bytes) -> None:
        wrapping = Wrapping.of(record)
        value, headers = wrapping.reply(orjson.loads(value), value)
        try:
            async with asyncio.timeout(_REPLY_S):
                count = len(await self._replies.partitions_for(topic))
                await self._replies.send_and_wait(
                    topic, value, record.key, wrapping.reply_partition % count, headers=list(headers)
                )
        except (KafkaError, TimeoutError):
            log.warning("Cannot write a result to %s. Does the topic exist?", topic)
            self._replies.client.set_topics([])


def _error(request: Request, reason: str, message: str) -> Result:
    return {
        "type": "result",
        "request_id": request.request_id,
        "status": "error",
        "reason": reason,
        "message": message,
        "calls": [],
    }


def _too_large(result: Result) -> Result:
    """Keeps the account of the calls, which were paid for."""
    kept = {key: value for key, value in result.items() if key not in ("response", "trace", "degraded")}
    problem = {
        "status": "error",
        "reason": "result_too_large",
        "message": "Kafka refused a record this large.",
    }
    return cast(Result, kept | problem)
