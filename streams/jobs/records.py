"""A job as a Kafka record: the request's own key, value and headers, and one more header, its slip.

A selection that waited goes back to the request's partition in the same form.
"""

from typing import Literal

from aiokafka import ConsumerRecord
from pydantic import BaseModel, ConfigDict, ValidationError

from selector.decision import Crew, Decision
from selector.jobs import Found, Waiting
from streams.parcels import Record
from streams.wire import sent_s_of

SLIP_HEADER = "selector-job"
# Leaves room under a broker's default limit for the slip, which can hold an embedding.
MAX_JOB_BYTES = 800_000


class Slip(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, hide_input_in_errors=True)

    version: Literal[1]
    step: Literal["embed", "prompt", "looper"]
    recipe: str
    route: str
    policy_version: str
    offset: int  # of the request. With its id, this names the job however often it is written.
    sent_s: float | None = None
    reply_to: str | None = None
    crew: Crew | None = None
    found: Found | None = None


def waiting_slip(record: ConsumerRecord, waiting: Waiting, policy_version: str) -> Slip:
    return Slip(
        version=1,
        step=waiting.step,
        recipe=waiting.recipe,
        route=waiting.route,
        policy_version=policy_version,
        offset=record.offset,
        sent_s=sent_s_of(record),
        crew=waiting.crew,
    )


def looper_slip(record: ConsumerRecord, decision: Decision, reply_to: str | None) -> Slip | None:
    """Made from the decision alone, so a record that is read again gives the same job."""
    if "job" not in decision or decision.get("preview"):
        return None
    return Slip(
        version=1,
        step="looper",
        recipe=decision.get("recipe", "default"),
        route=decision["route"],
        policy_version=decision["policy_version"],
        offset=record.offset,
        sent_s=sent_s_of(record),
        reply_to=reply_to,
        crew=decision["job"],
    )


def has_slip(record: ConsumerRecord) -> bool:
    return any(name == SLIP_HEADER for name, _ in record.headers)


def slip_of(record: ConsumerRecord) -> Slip | None:
    try:
        return Slip.model_validate_json(dict(record.headers).get(SLIP_HEADER) or b"")
    except ValidationError:
        return None


def resumed(record: ConsumerRecord) -> Slip | None:
    """The slip of a request that has come back from its job."""
    slip = slip_of(record) if record.headers and has_slip(record) else None
    return slip if slip and slip.found else None


def with_slip(record: ConsumerRecord, slip: Slip) -> Record:
    headers = [header for header in record.headers if header[0] != SLIP_HEADER]
    return (
        record.key,
        record.value,
        [*headers, (SLIP_HEADER, slip.model_dump_json(exclude_none=True).encode())],
    )


def fits(record: ConsumerRecord) -> bool:
    size: int = record.serialized_key_size + record.serialized_value_size
    if record.headers:
        size += sum(len(name or "") + len(value or b"") + 10 for name, value in record.headers)
    return size <= MAX_JOB_BYTES
