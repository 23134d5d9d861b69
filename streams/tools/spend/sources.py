"""Feeds a spend report from a file of events, or from the topics."""

import time
from collections.abc import Callable
from typing import Annotated, Any, Literal, cast

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from selector import Decision, InvalidEvent, Request, parse_event
from selector.analysis.spend import SpendReport
from selector.model.events import Feedback, Name, Time, Tokens
from selector.model.json_text import read_json
from selector.model.parsing import describe
from streams.kafka.cluster import Cluster
from streams.tools.traffic.record import Recorder, encode
from streams.tools.traffic.recording import EventFile, Place

_LINES_PER_STEP = 1000
Progress = Callable[[int, int | None], None]  # what has been read, and of how much


class _Checked(BaseModel):
    model_config = ConfigDict(hide_input_in_errors=True, allow_inf_nan=False)


class _Lease(_Checked):
    input_tokens: Tokens
    output_tokens: Tokens
    likely_output_tokens: Tokens | None = None


class _Decision(_Checked):
    """What the report reads of a decision."""

    request_id: Name
    time: Time
    status: Literal["selected", "running", "invalid", "unavailable", "expired", "error"]
    completion_id: str | None = None
    tenant: Name | None = None
    route: Name | None = None
    policy_version: Name | None = None
    model: Name | None = None
    deployment: Name | None = None
    preview: bool | None = None
    lease: _Lease | None = None
    job: dict[str, Any] | None = None
    completion_partition: Annotated[int, Field(ge=0, lt=2**20)] = 0


def add_line(report: SpendReport, fields: Any, text: bytes | None = None) -> None:
    """Raises ValueError, in words that hold none of the line's own, if the line cannot be used."""
    kind = fields.get("type") if isinstance(fields, dict) else None
    if kind == "recording":
        return
    try:
        if kind == "decision":
            return _add_decision(report, _Decision.model_validate(fields))
        event = parse_event(encode(fields) if text is None else text)
        place = Place.model_validate(fields["recorded"]) if "recorded" in fields else Place()
    except ValidationError as error:
        raise InvalidEvent("invalid_field", describe(error)) from None
    if isinstance(event, Request):
        report.request(event.request_id, event.tenant, event.route)
    elif not isinstance(event, Feedback):
        report.report(event, place.partition, place.clock or min(event.time or 0.0, time.time()))


def _add_decision(report: SpendReport, checked: _Decision) -> None:
    if checked.lease and not (checked.model and checked.deployment):
        raise InvalidEvent("invalid_field", "A decision with a lease needs a model and a deployment.")
    decision: dict[str, Any] = checked.model_dump(exclude_none=True) | ({"job": {}} if checked.job else {})
    report.decision(cast(Decision, decision), checked.completion_partition)


def read_file(report: SpendReport, events: EventFile, step: Callable[[], None]) -> None:
    for number, line in events.lines():
        try:
            fields = read_json(line)
        except ValueError:
            fields = None  # `parse_event` says what is wrong with it
        try:
            add_line(report, fields, line.encode())
        except InvalidEvent as fault:
            events.bad.add(number, fault)
        if number % _LINES_PER_STEP == 0:
            step()


async def read_topics(
    report: SpendReport, cluster: Cluster, since_s: float | None, until_s: float | None, progress: Progress
) -> int:
    """Returns how many records could not be read. It reads past both ends, for the calls that span them."""
    margin_s, unreadable, count = report.margin_s, 0, 0
    recorder = Recorder(cluster, since_s and since_s - margin_s, until_s and until_s + margin_s, prompts=True)
    async for line in recorder.lines():
        try:
            if line.get("type") == "request":
                report.request(line["request_id"], line.get("tenant"), line.get("route"))
            else:
                add_line(report, line)
        except InvalidEvent:
            unreadable += 1
        if (count := count + 1) % _LINES_PER_STEP == 0:
            progress(count, recorder.total_records)
    return unreadable + recorder.counts["unreadable records, left out"]
