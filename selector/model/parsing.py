"""The one place where bytes become an event, or an error that repeats none of them."""

from collections.abc import Mapping
from typing import Any, overload

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from selector.model.events import (
    KINDS,
    MAX_EVENT_BYTES,
    MAX_EVENT_VALUES,
    REQUEST_ID_SPELLINGS,
    Event,
    EventT,
)
from selector.model.json_text import has_more_values, mend_surrogates, mend_text
from selector.model.spellings import usual_spellings


class InvalidEvent(ValueError):
    """An event that cannot be read. Its text names fields and rules, never the values sent."""

    def __init__(self, cause: str, message: str, envelope: "Envelope | None" = None) -> None:
        super().__init__(message)
        self.cause = cause
        self.request_id = envelope.readable("request_id") if envelope else None
        self.reply_to = envelope.readable("reply_to") if envelope else None
        self.kind = envelope.readable("type") if envelope else None


class Envelope(BaseModel):
    """What is needed to answer an event that is wrong in some other way."""

    type: Any = None
    request_id: Any = Field(None, validation_alias=REQUEST_ID_SPELLINGS)
    reply_to: Any = Field(None, validation_alias=AliasChoices(*usual_spellings("reply_to")))

    def readable(self, field: str) -> str | None:
        value = getattr(self, field)
        return value if isinstance(value, str) and 0 < len(value) <= 256 else None


@overload
def parse_event(data: bytes | str | None) -> Event: ...
@overload
def parse_event(
    data: bytes | str | None, kinds: Mapping[str, type[EventT]], default: type[EventT]
) -> EventT: ...
def parse_event(data: bytes | str | None, kinds: Mapping[str, Any] = KINDS, default: Any = None) -> Any:
    """Read one JSON event of one of `kinds`. Without a `default` kind it needs a `type`."""
    if data is None:
        raise InvalidEvent("tombstone", "The record has no value.")
    if len(data) > MAX_EVENT_VALUES:  # a shorter event is within both limits
        _check_size(data)
    if default is not None:
        try:
            event = default.__pydantic_validator__.validate_json(data)  # the wrapper costs a quarter more
            return default.model_validate(event) if event.__pydantic_extra__ else event
        except ValidationError:
            pass  # Another kind, or a fault that the slower way below describes.
    data = mend_surrogates(_as_bytes(data))
    envelope = _envelope(data)
    kind = default if envelope.type is None else kinds.get(envelope.readable("type") or "")
    if kind is None:
        raise InvalidEvent("wrong_type", f"type: should be one of {', '.join(kinds)}.", envelope)
    try:
        return kind.model_validate_json(data)
    except ValidationError as error:
        raise InvalidEvent("invalid_field", describe(error), envelope) from None


def _as_bytes(data: bytes | str) -> bytes:
    return mend_text(data).encode() if isinstance(data, str) else data


def _check_size(data: bytes | str) -> None:
    if len(data) > MAX_EVENT_BYTES:
        message = f"The event has {len(data):,} bytes; the limit is {MAX_EVENT_BYTES:,}."
    elif has_more_values(_as_bytes(data), MAX_EVENT_VALUES):
        message = f"The event has more than {MAX_EVENT_VALUES:,} JSON values, which is the limit."
    else:
        return
    raise InvalidEvent("too_large", message, _envelope_of_large(data))


def _envelope_of_large(data: bytes | str) -> Envelope | None:
    if len(data) > 16 * MAX_EVENT_BYTES:
        return None
    data = mend_surrogates(_as_bytes(data))
    if has_more_values(data, MAX_EVENT_BYTES):
        return None  # parsing it would take hundreds of megabytes
    try:
        return _envelope(data)
    except InvalidEvent:
        return None


def _envelope(data: bytes) -> Envelope:
    try:
        return Envelope.model_validate_json(data)
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        if fault["type"] == "model_type":
            raise InvalidEvent("wrong_type", "The event should be a JSON object.") from None
        raise InvalidEvent("not_json", f"{fault['msg']}.") from None


def describe(error: ValidationError) -> str:
    # Only the top-level field is named: deeper keys are the caller's own text.
    by_field: dict[object, str] = {}
    for fault in error.errors(include_url=False, include_input=False):
        by_field.setdefault(
            fault["loc"][0] if fault["loc"] else "the event", fault["msg"].removeprefix("Input ")
        )
    return "; ".join(f"{field}: {message}" for field, message in by_field.items()) + "."
