"""How a runner asks a worker whether a call may be made now.

The question goes to the job's partition of the requests topic, and the answer to that of the jobs topic. Both carry
an `Admission` as a header. Since the answers stay in the jobs topic, a partition's next runner knows which leases its
last one held.
"""

from typing import Literal

from aiokafka import ConsumerRecord
from pydantic import BaseModel, ConfigDict
from typing_extensions import TypedDict

from selector.model.decision import Decision
from selector.model.events import Attempt, Name
from selector.model.jobs import JobOutput
from streams.wire.job_headers import header_of

ADMISSION_HEADER = "selector-admission"


class Admission(BaseModel):
    model_config = ConfigDict(frozen=True, hide_input_in_errors=True)

    version: Literal[1]
    # The question's value is a request that is to be routed, or the `started` of a call whose deployment is chosen.
    kind: Literal["route", "call"]
    id: Name  # of this question
    call_id: Name
    attempt: Attempt = 0
    runner: Name
    is_for_selection: bool = False  # which tells the consumer group that the job belongs to
    parent_id: Name  # with the offset, this names the job
    offset: int
    queue: Name
    found: JobOutput | None = None
    is_granted: bool = False  # in an answer, if something is now held for the call

    def as_headers(self) -> list[tuple[str, bytes]]:
        return [(ADMISSION_HEADER, self.model_dump_json(exclude_defaults=True).encode())]


class Answer(TypedDict, total=False):
    """An answer with none of these admits a call."""

    wait_ms: int
    problem: str  # why the call will never be admitted
    decision: Decision
    job_header: str  # of slow work that the selection needs first


def holds_something(decision: Decision) -> bool:
    return "lease" in decision or "reserved_cost" in decision.get("job", ())


def admission_of(record: ConsumerRecord) -> Admission | None:
    return header_of(record, ADMISSION_HEADER, Admission)
