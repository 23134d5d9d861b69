"""A looper's finished calls, kept as records of the jobs topic, so that a job which is run again pays only for the rest."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Literal

from aiokafka import ConsumerRecord
from aiokafka.errors import MessageSizeTooLargeError
from pydantic import BaseModel, ValidationError

from selector.loopers.reply import Reply
from streams.kafka.records import ProducerRecord
from streams.wire.job_headers import header_of

STEP_HEADER = "selector-step"


class StepHeader(BaseModel):
    """Names the job."""

    version: Literal[1]
    request_id: str
    offset: int


class Step(BaseModel):
    key: str  # of the call's place in the job, and of all that it sent
    call_id: str
    reply: Reply


def step_header_of(record: ConsumerRecord) -> StepHeader | None:
    return header_of(record, STEP_HEADER, StepHeader)


class Steps:
    """One job's steps."""

    def __init__(
        self,
        job: StepHeader,
        earlier: Iterable[ConsumerRecord],
        write: Callable[[ProducerRecord], Awaitable[int]],
    ) -> None:
        self._job, self._write = job, write
        self.earlier: dict[str, Step] = {}
        for record in earlier:
            if step_header_of(record) == job:
                with suppress(ValidationError):  # the call is then made again
                    step = Step.model_validate_json(record.value)
                    self.earlier[step.key] = step

    async def keep(self, key: str, call_id: str, reply: Reply) -> None:
        value = Step.model_construct(key=key, call_id=call_id, reply=reply).model_dump_json().encode()
        with suppress(MessageSizeTooLargeError):
            await self._write((None, value, [(STEP_HEADER, self._job.model_dump_json().encode())]))
