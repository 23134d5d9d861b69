"""The usual requests and completions as msgspec structs, which are quicker to parse and to read than pydantic's models.

A struct has the fields of its model, and stands in for it inside a worker. It takes only values that the model would
take unchanged. Every other event, and so every fault and every other spelling, is left to `parse_event`.
"""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import Meta

from selector.model import events
from selector.model.events import Completion, Continuation, EventT, PromptPart, Request, Status
from selector.model.parsing import parse_event

_Name = Annotated[str, Meta(min_length=1, max_length=events.MAX_NAME_CHARACTERS)]
_Names = Annotated[tuple[_Name, ...], Meta(max_length=events.MAX_NAMES)]
_Tokens = Annotated[int, Meta(ge=0, le=events.MAX_TOKENS)]
_Millis = Annotated[float, Meta(ge=0, le=events.MAX_MILLIS)]
_Time = Annotated[float, Meta(ge=0, le=events.MAX_TIME_S)]
_PrefixHash = tuple[Annotated[int, Meta(ge=1, le=events.MAX_TOKENS)], Annotated[str, Meta(max_length=64)]]

# A field that is not listed may only be absent or null. No value nests, so none can be too deep for pydantic.
_REQUEST_FIELDS = {
    "route model api_format provider region tenant data_class session_id conversation_id user_id": _Name,
    "capabilities exclude user_groups": _Names,
    "input_tokens max_output_tokens": _Tokens,
    "preview explain": bool,
    "type": Literal["request"],
    "time": _Time,
    "deadline_ms": _Millis,
    "prompt api tool_choice": str,
    "temperature": int | float,
    "continuation": Continuation,
    "input_estimate": dict[PromptPart, tuple[_Tokens, _Tokens, _Tokens]],
    "prefix_hashes": Annotated[list[_PrefixHash], Meta(max_length=events.MAX_PREFIX_HASHES)],
    "messages": Annotated[list[dict[str, str]], Meta(max_length=events.MAX_MESSAGES)],
    "metadata": dict[str, str | bool],
    "reply_to": Annotated[str, Meta(pattern=events.TOPIC_PATTERN.replace("$", r"\Z"))],
}
_COMPLETION_FIELDS = {
    "model deployment reasoning_effort lora_name tenant route": _Name,
    "input_tokens output_tokens cached_tokens cache_write_tokens": _Tokens,
    "ttft_ms tpot_ms duration_ms": _Millis,
    "type": Literal["completion"],
    "time": _Time,
    "attempt": Annotated[int, Meta(ge=0, le=events.MAX_ATTEMPT)],
    "status": Status,
    "error_code": str,
    "http_status": Annotated[int, Meta(ge=100, le=599)],
    "headers": Annotated[dict[str, str], Meta(max_length=events.MAX_HEADERS)],
}


class _EventStruct(msgspec.Struct, frozen=True, gc=False, forbid_unknown_fields=True):
    """What the engine seldom needs is done by the real model."""

    model_class: ClassVar[type[Request | Completion]]
    request_id: _Name

    def as_model(self) -> Request | Completion:
        return self.model_class.model_construct(**msgspec.structs.asdict(self))

    def model_copy(self, *, update: Mapping[str, Any]) -> "_EventStruct":
        return msgspec.structs.replace(self, **update)

    def model_dump(self, **options: Any) -> dict[str, Any]:
        return self.as_model().model_dump(**options)

    def __repr__(self) -> str:
        return repr(self.as_model())  # which leaves out the prompt


def _struct(model: type[Request | Completion], kinds: Mapping[str, Any], **methods: object) -> type:
    by_name = {name: kind | None for names, kind in kinds.items() for name in names.split()}
    fields = [(name, by_name.get(name), None) for name in model.model_fields if name != "request_id"]
    return msgspec.defstruct(
        f"{model.__name__}Struct", fields, bases=(_EventStruct,), namespace={"model_class": model} | methods
    )


def _check_estimate(request: Request) -> None:
    if request.input_estimate:
        for sizes in request.input_estimate.values():
            events.rising(sizes)  # msgspec takes its error for a fault of the event


_RequestStruct = _struct(Request, _REQUEST_FIELDS, __post_init__=_check_estimate)
_CompletionStruct = _struct(
    Completion, _COMPLETION_FIELDS, outcome=Completion.outcome, latencies_ms=Completion.latencies_ms
)
# For telling a completion from other reports, since `isinstance` is slow for a pydantic model that does not match.
COMPLETION_TYPES = (_CompletionStruct, Completion)
_DECODERS: dict[type, Any] = {
    Request: msgspec.json.Decoder(_RequestStruct).decode,
    Completion: msgspec.json.Decoder(_CompletionStruct).decode,
}


def parse_for_engine(data: bytes | None, kinds: Mapping[str, type[EventT]], default: type[EventT]) -> EventT:
    """As `parse_event`, but the result may be a struct. It must never reach a user's code."""
    if data and len(data) <= events.MAX_EVENT_VALUES:  # a shorter event is within both limits of size
        try:
            return _DECODERS[default](data)  # type: ignore[no-any-return]
        except (msgspec.DecodeError, UnicodeDecodeError):
            pass
    return parse_event(data, kinds, default)
