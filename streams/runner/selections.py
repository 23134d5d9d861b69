"""Jobs that a selection waits for. Each ends with the request going back to its partition, whatever the job's outcome."""

import asyncio
import time
from contextlib import suppress
from functools import partial

from aiokafka import ConsumerRecord
from aiokafka.errors import MessageSizeTooLargeError

from selector import Request
from selector.model.content import request_text
from selector.model.events import REQUESTS, time_allowed
from selector.model.jobs import JobOutput
from selector.pipeline.signal_jobs import SignalsWanted
from streams.runner.admissions import Asker
from streams.runner.context import RunnerContext, own_fault
from streams.runner.encoding import Batcher
from streams.runner.jobs import ask_helper
from streams.runner.queues import QueuedJob
from streams.wire.admissions import admission_of
from streams.wire.dead_letters import dead_letter
from streams.wire.envelopes import event_of
from streams.wire.job_headers import JobHeader, job_header_of, with_job_header

_WAY_BACK_S = 0.25


class Selections:
    def __init__(self, context: RunnerContext, batcher: Batcher) -> None:
        self._context, self._batcher = context, batcher

    def queue_of(self, record: ConsumerRecord) -> str | None:
        if job_header := job_header_of(record):
            return job_header.route if job_header.step in ("embed", "prompt", "signals") else None
        if (admission := admission_of(record)) and admission.is_for_selection:
            self._context.admissions.close_if_orphaned(record, admission)
        return None

    async def gained(self, partition: int, offset: int) -> None:
        """A selection that is made twice is decided once, so nothing needs to be known of earlier ones."""

    def caught_up(self, partition: int) -> None:
        """Nothing was kept for the takeover."""

    async def was_served_by_another(self, partition: int) -> bool:
        return False

    async def run(self, job: QueuedJob) -> None:
        job.admitted()
        record, job_header = job.record, job_header_of(job.record)
        assert job_header is not None
        try:
            request = event_of(record, REQUESTS, Request)
            asker = Asker(
                request.request_id, record.partition, job_header.offset, job_header.queue or "", True
            )
            async with asyncio.timeout(left_s := _time_left_s(request, job_header)):
                found = await self.find(request, job_header, asker) if left_s > 0 else None
        except TimeoutError:
            found = None
        except Exception as error:
            own_fault(record, error)
            found = JobOutput(failure="selector_invocation_failed")
        # An embedding can take a request past its topic's size limit, and a failure is far smaller.
        for outcome in (
            found or JobOutput(failure="selector_timeout"),
            JobOutput(failure="selector_unavailable"),
        ):
            with suppress(MessageSizeTooLargeError):
                back = with_job_header(
                    record,
                    job_header.model_copy(
                        update={"models": None, "output": outcome.after(job_header.output)}
                    ),
                )
                await self._context.write("requests", record.partition, back)
                return
        message = "The requests topic refuses a record this large, so the request cannot go back to it."
        await self._context.write("dead-letters", 0, dead_letter(record, "too_large", message, None))

    async def find(self, request: Request, job_header: JobHeader, asker: Asker) -> JobOutput:
        policy, route = await self._context.policies.route_of(job_header)
        if job_header.step == "signals":
            kinds, guard_kinds = job_header.kinds or frozenset(), job_header.guard_kinds or frozenset()
            return await self._batcher.signals(
                policy, SignalsWanted(request, job_header.recipe, kinds, guard_kinds)
            )
        if route and job_header.step == "embed" and (encoder := route.ranker.encoder):
            return JobOutput(embedding=await self._batcher.encode(encoder, request_text(request) or ""))
        execute = partial(self._context.execute, asker=asker if asker.queue else None)
        return await ask_helper(request, asker.partition, job_header, policy, route, execute)


def _time_left_s(request: Request, job_header: JobHeader) -> float:
    """Ends early enough for a fallback to be decided within the request's deadline."""
    asked_s, deadline_ms = time_allowed(request, job_header.sent_s)
    spent_s, deadline_s = 0.0 if asked_s is None else time.time() - asked_s, deadline_ms / 1000
    return deadline_s - min(_WAY_BACK_S, deadline_s / 4) - spent_s
