"""Jobs that a selection waits for. Each ends with the request going back to its partition, come what may."""

import asyncio
import time
from contextlib import suppress

from aiokafka import ConsumerRecord
from aiokafka.errors import MessageSizeTooLargeError

from selector import Request
from selector.algorithms.prompt import Prompt, found_in
from selector.content import query_text
from selector.events import REQUESTS, time_allowed
from selector.jobs import Found
from streams.dead_letters import letter
from streams.jobs.desk import Desk, own_fault
from streams.jobs.encoding import Batcher
from streams.jobs.lane import Work
from streams.jobs.records import Slip, slip_of, with_slip
from streams.wire import event_of

_WAY_BACK_S = 0.25


class Selections:
    def __init__(self, desk: Desk, batcher: Batcher) -> None:
        self._desk, self._batcher = desk, batcher

    def work_for(self, record: ConsumerRecord) -> Work | None:
        slip = slip_of(record)
        return self._run(record, slip) if slip and slip.step != "looper" else None

    async def _run(self, record: ConsumerRecord, slip: Slip) -> None:
        try:
            request = event_of(record, REQUESTS, Request)
            async with asyncio.timeout(left_s := _time_left_s(request, slip)):
                found = await self._find(request, slip, record.partition) if left_s > 0 else None
        except TimeoutError:
            found = None
        except Exception as error:
            own_fault(record, error)
            found = Found(failure="selector_invocation_failed")
        # An embedding can take a request past its topic's size limit, and a failure is far smaller.
        for outcome in (found or Found(failure="selector_timeout"), Found(failure="selector_unavailable")):
            with suppress(MessageSizeTooLargeError):
                back = with_slip(record, slip.model_copy(update={"crew": None, "found": outcome}))
                await self._desk.write("requests", record.partition, back)
                return
        message = "The requests topic refuses a record this large, so the request cannot go back to it."
        await self._desk.write("dead-letters", 0, letter(record, "too_large", message, None))

    async def _find(self, request: Request, slip: Slip, partition: int) -> Found:
        policy, route = await self._desk.policies.route_of(slip)
        if route and slip.step == "embed" and (encoder := route.ranker.encoder):
            return Found(embedding=await self._batcher.encode(encoder, query_text(request) or ""))
        if (
            route
            and isinstance(ranker := route.ranker, Prompt)
            and (job := self._desk.job(ranker, request, slip, policy, route))
        ):
            return found_in(await self._desk.execute(job, partition))
        return Found(failure="selector_unavailable")


def _time_left_s(request: Request, slip: Slip) -> float:
    """Ends early enough for a fallback to be decided within the request's deadline."""
    asked_s, deadline_ms = time_allowed(request, slip.sent_s)
    spent_s, deadline_s = 0.0 if asked_s is None else time.time() - asked_s, deadline_ms / 1000
    return deadline_s - min(_WAY_BACK_S, deadline_s / 4) - spent_s
