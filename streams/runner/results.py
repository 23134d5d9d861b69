"""The jobs that end in a result, which are loopers and calls made for a caller. Each is run once."""

import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial

import orjson
from aiokafka import ConsumerRecord
from aiokafka.errors import MessageSizeTooLargeError
from pydantic_core import to_json

from selector import InvalidEvent, Request
from selector.loopers.result import Result
from selector.model.bounded import BoundedDict
from selector.model.events import REQUESTS, no_call
from streams import tracing
from streams.kafka.records import ProducerRecord, is_transient
from streams.kafka.replies import ReplyWriter
from streams.runner.admissions import Asker
from streams.runner.context import RunnerContext, own_fault
from streams.runner.execution import Execution, Find
from streams.runner.history import JobHistory, JobName
from streams.runner.jobs import error_result, run_looper, too_large
from streams.runner.pauses import Pause
from streams.runner.queues import QueuedJob
from streams.runner.steps import StepHeader, Steps, step_header_of
from streams.wire.admissions import admission_of
from streams.wire.dead_letters import dead_letter
from streams.wire.envelopes import ReplyHeaders, event_of
from streams.wire.job_headers import JobHeader, has_job_header, job_header_of

log = logging.getLogger(__name__)

_MAX_JOBS_WITH_STEPS = 50_000
_MAX_STEPS = 4096  # of one job
_AFTER_OUTAGE_S = 1.0
Publish = Callable[[str, int, ProducerRecord, Callable[[], bool]], Awaitable[int | None]]


class ResultJobs:
    """Owns the names of the running jobs, so that a job which was written twice runs once."""

    def __init__(
        self, context: RunnerContext, history: JobHistory, replies: ReplyWriter, find: Find, publish: Publish
    ) -> None:
        self._context, self._history, self._replies = context, history, replies
        self._find, self._publish_fenced = find, publish
        self._running: dict[JobName, QueuedJob] = {}
        # By partition and job offset, the results of finished jobs whose replies may have been lost with their runner.
        self._unreplied: dict[int, dict[int, int]] = {}
        # By an unfinished job's partition and request offset, where its steps are.
        self._steps: BoundedDict[tuple[int, int], list[int]] = BoundedDict(_MAX_JOBS_WITH_STEPS)

    async def gained(self, partition: int, offset: int) -> None:
        self._steps.replace([item for item in self._steps.items() if item[0][0] != partition])
        # A job that was cancelled may not have ended yet, and must not pass for a twin of its next run.
        self._running = {name: job for name, job in self._running.items() if name[1] != partition}
        self._unreplied[partition] = {}
        await self._history.learn_finished(partition, offset)

    def caught_up(self, partition: int) -> None:
        self._history.forget_earlier(partition)

    async def was_served_by_another(self, partition: int) -> bool:
        return await self._history.has_unknown_results(partition)

    def queue_of(self, record: ConsumerRecord) -> str | None:
        if not has_job_header(record):
            self._note(record)
            return None
        if (job_header := job_header_of(record)) is None:
            return ""
        if job_header.step not in ("looper", "execute"):
            return None
        if self._history.has_result(record.partition, job_header.offset) and (request := _request_in(record)):
            name = request.request_id, record.partition, job_header.offset
            if self._history.is_finished(name):
                if not job_header.reply_to or (offset := self._history.result_offset(name)) is None:
                    return None
                self._unreplied[record.partition][record.offset] = offset
        return job_header.queue or job_header.route

    def _note(self, record: ConsumerRecord) -> None:
        """Learn what an unfinished job has done: the leases that it was given, and the calls that it has paid for."""
        if admission := admission_of(record):
            if not (
                admission.is_for_selection or self._history.has_result(record.partition, admission.offset)
            ):
                self._context.admissions.close_if_orphaned(record, admission)
        elif (step := step_header_of(record)) and not self._history.has_result(record.partition, step.offset):
            earlier = self._steps.get(job := (record.partition, step.offset), [])
            self._steps.put(job, [*earlier, record.offset][-_MAX_STEPS:])

    async def run(self, job: QueuedJob) -> float | None:
        record = job.record
        if (job_header := job_header_of(record)) is None or (request := _request_in(record)) is None:
            message = "This release cannot read the job. Is the runner older than the worker?"
            log.error("%s", message)
            await self._context.write("dead-letters", 0, dead_letter(record, "unreadable_job", message, None))
            return None
        if (name := (request.request_id, record.partition, job_header.offset)) in self._running:
            self._unreplied[record.partition].pop(record.offset, None)
            return None
        self._running[name], unreplied = job, self._unreplied[record.partition]
        try:
            if (offset := unreplied.get(record.offset)) is not None:
                written = await self._history.read("results", record.partition, offset)
                value = written.value if written else None
                del unreplied[record.offset]
            elif self._history.is_finished(name):
                value = None
            elif isinstance(outcome := await self._result_of(request, job, job_header), float):
                return outcome
            else:
                value = await self._publish(outcome, record, name)
            self._steps.pop(name[1:], None)
            if job_header.reply_to and value:
                await self._reply(record, job_header.reply_to, value)
            return None
        finally:
            if self._running.get(name) is job:
                del self._running[name]

    async def _result_of(self, request: Request, job: QueuedJob, job_header: JobHeader) -> Result | float:
        """With traces, a turn is a span, unless all that it learns is that the job must wait."""
        if tracing.tracer is None:
            return await self._result(request, job, job_header)
        span, outcome = tracing.tracer.consuming(job_header.step, job.record), None
        try:
            with span.as_parent():
                outcome = await self._result(request, job, job_header)
            return outcome
        finally:
            if isinstance(outcome, dict):
                span.end_outcome(outcome)
            elif span.has_children:
                span.describe({"selector.request_id": request.request_id})
                span.end()

    async def _result(self, request: Request, job: QueuedJob, job_header: JobHeader) -> Result | float:
        looper = partial(self._run_looper, job, request.request_id)
        try:
            if job_header.step == "looper":
                result = await looper(request, job_header)
            else:
                execution = job.state = job.state or Execution(self._context, job, request, job_header)
                if isinstance(outcome := await execution.take_turn(self._find, looper), float):
                    return outcome
                result = outcome
                if decision := execution.decision:
                    result["policy_version"], result["route"] = (
                        decision["policy_version"],
                        decision.get("route", ""),
                    )
        except Exception as error:
            if is_transient(error):
                return _AFTER_OUTAGE_S  # a looper then goes on from its finished steps
            result = error_result(request, "internal_error", own_fault(job.record, error))
        result.setdefault("policy_version", job_header.policy_version)
        if route := result.pop("route", job_header.route):
            result["route"] = route
        result["time"], result["source"] = (
            time.time(),
            {"partition": job.record.partition, "offset": job_header.offset},
        )
        return result

    async def _run_looper(
        self, job: QueuedJob, request_id: str, request: Request, job_header: JobHeader
    ) -> Result:
        """With `execute`, the request is the one that was routed, and has another id than the job's."""
        context, partition = self._context, job.record.partition
        has_called = False
        try:
            policy, route = await context.policies.route_of(job_header)
            name = StepHeader(version=1, request_id=request_id, offset=job_header.offset)
            steps = Steps(
                name, await self._earlier_steps(partition, name), partial(context.write, "jobs", partition)
            )
            asker = (
                Asker(request_id, partition, job_header.offset, job_header.queue)
                if job_header.queue
                else None
            )

            def on_admitted() -> None:
                nonlocal has_called
                has_called = True
                job.admitted()

            execute = partial(context.execute, asker=asker, steps=steps, on_admitted=on_admitted)
            result = await run_looper(request, partition, job_header, policy, route, execute, self)
        finally:
            # A first call takes the place of what the decision reserved.
            if not has_called and "reserved_cost" in (job_header.models or ()):
                context.report(partition, no_call(request.request_id))
        result["policy_version"] = policy.version
        return result

    async def _earlier_steps(self, partition: int, name: StepHeader) -> list[ConsumerRecord]:
        offsets, records = self._steps.get((partition, name.offset), []), []
        while offsets:
            found, count = await self._history.load(partition, offsets, 2**30)
            records += found
            offsets = offsets[count:]
        return records

    async def keep_pause(self, partition: int, pause: Pause) -> int | None:
        try:
            return await self._context.write("jobs", partition, (None, to_json(pause), ()))
        except MessageSizeTooLargeError:
            return None

    async def read_pause(self, partition: int, offset: int) -> Pause | None:
        record = await self._history.read("jobs", partition, offset)
        # A job's value is a caller's own text, and could be made to look like a pause. It has a job header.
        return Pause.read(record.value) if record and not record.headers else None

    async def _publish(self, result: Result, record: ConsumerRecord, name: JobName) -> bytes | None:
        """None if another runner wrote the result while this one was cut off."""
        value, headers = to_json(result), ReplyHeaders.of(record).journal_headers(result)
        write = partial(self._publish_fenced, "results", record.partition)

        def is_wanted() -> bool:
            return not self._history.is_finished(name)

        try:
            offset = await write((record.key, value, headers), is_wanted)
        except MessageSizeTooLargeError:
            value = to_json(too_large(result))
            try:
                offset = await write((record.key, value, headers), is_wanted)
            except MessageSizeTooLargeError:
                offset = await write((None, value, headers), is_wanted)
        if offset is None:
            return None
        self._history.add(name, offset)
        return value

    async def _reply(self, record: ConsumerRecord, topic: str, value: bytes) -> None:
        reply_headers = ReplyHeaders.of(record)
        value, headers = reply_headers.reply(orjson.loads(value), value)
        await self._replies.write(topic, [(reply_headers.reply_partition, [(record.key, value, headers)])])


def _request_in(record: ConsumerRecord) -> Request | None:
    try:
        return event_of(record, REQUESTS, Request)
    except InvalidEvent:
        return None
