"""Kafka conventions around an event: CloudEvents, Spring's request-reply headers and W3C trace context."""

import base64
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

import orjson
from aiokafka import ConsumerRecord

from selector import InvalidEvent, parse_event
from selector.model.events import MAX_EVENT_BYTES, EventT
from selector.model.json_text import read_json
from selector.tables.affinity import opaque
from streams.kafka.records import Headers, RecordsByPartition

_TRACEPARENT = re.compile(
    rb"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(-.*)?", re.DOTALL
)
_MAX_ECHOED_BYTES = 1024


@dataclass(slots=True)
class ReplyHeaders:
    """What a record's headers ask of its answer."""

    echoed: Headers
    reply_topic: str | None
    reply_partition: int
    cloud_event: str | None  # binary or structured

    @classmethod
    def of(cls, record: ConsumerRecord) -> "ReplyHeaders":
        headers = _headers(record)
        names = ["kafka_correlationId"]
        trace = headers.get("traceparent", b"")
        if _TRACEPARENT.fullmatch(trace) and (len(trace) == 55 or not trace.startswith(b"00")):
            names += ["traceparent", "tracestate"]
        echoed = [
            (n, value) for n in names if (value := headers.get(n.lower())) and len(value) <= _MAX_ECHOED_BYTES
        ]
        topic, partition = headers.get("kafka_replytopic"), headers.get("kafka_replypartition", b"")
        number = int.from_bytes(partition, "big") if len(partition) == 4 else record.partition
        return cls(echoed, topic.decode(errors="replace") if topic else None, number, _mode(headers))

    def journal_headers(self, answer: Mapping[str, Any]) -> Headers:
        """The journal's value is always the bare decision, so there a CloudEvent is in binary mode."""
        if self.cloud_event is None:
            return self.echoed
        attributes = [(f"ce_{name}", value.encode()) for name, value in _attributes(answer).items()]
        return [*self.echoed, *attributes, ("content-type", b"application/json")]

    def reply(self, answer: Mapping[str, Any], value: bytes) -> tuple[bytes, Headers]:
        if self.cloud_event != "structured":
            return value, self.journal_headers(answer)
        envelope = _attributes(answer) | {
            "datacontenttype": "application/json",
            "data": orjson.Fragment(value),
        }
        return orjson.dumps(envelope), [
            *self.echoed,
            ("content-type", b"application/cloudevents+json; charset=UTF-8"),
        ]


class ReplyAddress(NamedTuple):
    """Where and how one request is to be answered."""

    topic: str
    partition: int
    key: bytes | None
    headers: ReplyHeaders | None

    def add(self, answer: Mapping[str, Any], value: bytes, replies: RecordsByPartition) -> None:
        topic, partition, key, headers = self
        if headers is None:
            replies.setdefault((topic, partition), []).append((key, value, ()))
        else:
            replies.setdefault((topic, headers.reply_partition), []).append(
                (key, *headers.reply(answer, value))
            )


def _attributes(answer: Mapping[str, Any]) -> dict[str, str]:
    # Consumers drop an event whose source and id they have seen, so a job's result cannot share its decision's id.
    event_id = answer.get("completion_id", answer["request_id"])
    if answer["type"] == "result":
        event_id += "/result/{partition}/{offset}".format_map(answer["source"])
    return {
        "specversion": "1.0",
        "id": event_id,
        "subject": answer["request_id"],
        "source": "route-selector",
        "type": f"io.route-selector.{answer['type']}.v1",
        "time": datetime.fromtimestamp(answer["time"], UTC).isoformat(),
    }


def _headers(record: ConsumerRecord) -> dict[str, bytes]:
    return {name.lower(): value for name, value in record.headers if name and value is not None}


def _mode(headers: Mapping[str, bytes]) -> str | None:
    if headers.get("content-type", b"").lower().startswith(b"application/cloudevents"):
        return "structured"
    return "binary" if "ce_specversion" in headers else None


def event_of(
    record: ConsumerRecord,
    kinds: Mapping[str, type[EventT]],
    default: type[EventT],
    parse: Callable[[bytes | None, Mapping[str, type[EventT]], type[EventT]], EventT] = parse_event,
) -> EventT:
    """Raises InvalidEvent."""
    value = record.value
    if (
        record.headers
        and value
        and len(value) <= MAX_EVENT_BYTES
        and (mode := _mode(headers := _headers(record)))
    ):
        value = _unwrapped(value, mode, headers)
    return parse(value, kinds, default)


def _unwrapped(value: bytes, mode: str, headers: Mapping[str, bytes]) -> bytes | None:
    """The payload, with the CloudEvent's id, time and type standing in for any that it lacks."""
    try:
        data: Any = read_json(value)
        attributes = {name[3:]: text.decode() for name, text in headers.items() if name.startswith("ce_")}
        if mode == "structured":
            attributes = data
            data = read_json(base64.b64decode(data["data_base64"])) if "data_base64" in data else data["data"]
            data = read_json(data.encode()) if isinstance(data, str) else data
        kind = next(
            (each for each in ("started", "feedback") if each in str(attributes.get("type")).split(".")), None
        )
        defaults = {"request_id": attributes.get("id"), "time": attributes.get("time"), "type": kind}
        return orjson.dumps(defaults | {name: each for name, each in data.items() if each is not None})
    except (ValueError, KeyError, TypeError, AttributeError):
        if mode == "binary":
            return value  # `parse_event` says what is wrong with it
        raise InvalidEvent(
            "not_json", "The record is not a CloudEvent with a JSON object as its data."
        ) from None


def origin_of(record: ConsumerRecord) -> tuple[str, str] | None:
    """A CloudEvent's source and id, which together identify it. None for any other record."""
    mode = _mode(headers := _headers(record))
    if mode == "binary":
        source, event_id = (
            headers.get(name, b"").decode(errors="replace") for name in ("ce_source", "ce_id")
        )
        return source, event_id
    if mode is None or len(record.value or b"") > MAX_EVENT_BYTES:
        return None
    try:
        event = read_json(record.value or b"")
        return str(event["source"]), str(event["id"])
    except (ValueError, KeyError, TypeError):
        return None


def scoped_id(source: str, request_id: str) -> str:
    """An id that no other source's request has."""
    return f"ce-{opaque(source, request_id)}"


def sent_s_of(record: ConsumerRecord) -> float | None:
    return record.timestamp / 1000 if record.timestamp and record.timestamp > 0 else None
