"""A job as a Kafka record: the request's own key, value and headers, and one more header, the job header.

A selection that waited goes back to the request's partition in the same form.
"""

from typing import Literal, TypeVar

from aiokafka import ConsumerRecord
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from xxhash import xxh3_64_hexdigest

from selector.model.decision import Decision, JobModels
from selector.model.jobs import JobOutput, NeedsJob
from selector.model.json_text import has_more_values
from streams.kafka.records import ProducerRecord
from streams.wire.envelopes import sent_s_of

JOB_HEADER = "selector-job"
# Leaves room under a broker's default limit for the job header, which can hold an embedding.
MAX_JOB_BYTES = 800_000
_MAX_HEADER_VALUES = 32_768
HeaderT = TypeVar("HeaderT", bound=BaseModel)


class JobHeader(BaseModel):
    """Stored jobs use the aliases `crew` and `found`, so those must stay."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, hide_input_in_errors=True)

    version: Literal[1]
    step: Literal["embed", "prompt", "signals", "looper", "execute"]
    recipe: str
    route: str
    policy_version: str
    offset: int  # of the request. With its id, this names the job however often it is written.
    sent_s: float | None = None
    reply_to: str | None = None
    # Set by a worker that answers admissions. Without it, the job's calls are made without asking.
    queue: str | None = None
    # The types of signal that a `signals` job computes, for the rules and for the guards.
    kinds: frozenset[str] | None = None
    guard_kinds: frozenset[str] | None = None
    models: JobModels | None = Field(None, alias="crew")
    output: JobOutput | None = Field(None, alias="found")


def waiting_job_header(
    record: ConsumerRecord, waiting: NeedsJob, policy_version: str, earlier: JobHeader | None = None
) -> JobHeader:
    """`earlier` is the header with which the request came back from a job for its signals."""
    return JobHeader(
        version=1,
        step=waiting.step,
        recipe=waiting.recipe,
        route=waiting.route,
        policy_version=policy_version,
        offset=record.offset,
        sent_s=earlier.sent_s if earlier else sent_s_of(record),
        kinds=waiting.kinds or None,
        guard_kinds=waiting.guard_kinds or None,
        found=earlier.output if earlier else None,
        queue=f"{waiting.recipe}/{waiting.route}"[:256],
        crew=waiting.job_models,
    )


def running_job_header(record: ConsumerRecord, decision: Decision, reply_to: str | None) -> JobHeader | None:
    """Made from the decision alone, so a record that is read again gives the same job."""
    if decision.get("status") != "running" or decision.get("preview"):
        return None
    recipe, route = decision.get("recipe", "default"), decision.get("route", "")
    return JobHeader(
        version=1,
        step="looper" if "job" in decision else "execute",
        recipe=recipe,
        route=route,
        queue=decision.get("queue")
        or xxh3_64_hexdigest(ascii((decision.get("tenant"), recipe, route)).encode()),
        policy_version=decision["policy_version"],
        offset=record.offset,
        sent_s=sent_s_of(record),
        reply_to=reply_to,
        crew=decision.get("job"),
    )


def has_job_header(record: ConsumerRecord) -> bool:
    return any(name == JOB_HEADER for name, _ in record.headers)


def job_header_of(record: ConsumerRecord) -> JobHeader | None:
    return header_of(record, JOB_HEADER, JobHeader)


def header_of(record: ConsumerRecord, name: str, kind: type[HeaderT]) -> HeaderT | None:
    value = dict(record.headers).get(name)
    # Any caller can send such a header. Its largest honest part is an embedding.
    if not value or has_more_values(value, _MAX_HEADER_VALUES):
        return None
    try:
        return kind.model_validate_json(value)
    except ValidationError:
        return None


def resumed(record: ConsumerRecord) -> JobHeader | None:
    """The job header of a request that has come back from its job."""
    job_header = job_header_of(record) if record.headers and has_job_header(record) else None
    return job_header if job_header and job_header.output else None


def with_job_header(record: ConsumerRecord, job_header: JobHeader) -> ProducerRecord:
    headers = [header for header in record.headers if header[0] != JOB_HEADER]
    return (
        record.key,
        record.value,
        [*headers, (JOB_HEADER, job_header.model_dump_json(by_alias=True, exclude_none=True).encode())],
    )


def fits(record: ConsumerRecord) -> bool:
    size: int = record.serialized_key_size + record.serialized_value_size
    if record.headers:
        size += sum(len(name or "") + len(value or b"") + 10 for name, value in record.headers)
    return size <= MAX_JOB_BYTES
