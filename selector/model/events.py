"""The events that callers send. `parsing.py` reads them from bytes."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar

import orjson
from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    GetPydanticSchema,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import CoreSchema, PydanticCustomError, core_schema

from selector.model.fail_fast import Entries, FrozenItems, Items
from selector.model.failures import Status as Status
from selector.model.failures import http_error, outcome_of
from selector.model.json_text import mend_value
from selector.model.spellings import CONSTRAINTS, Spellings, describe_in_schema, usual_spellings

MAX_EVENT_BYTES = 1_048_576
MAX_EVENT_VALUES = 65_536
MAX_MESSAGES = 10_000
MAX_TOOLS = 4096
MAX_ATTEMPT = 16
MAX_PREFIX_HASHES = 4096
TOPIC_PATTERN = r"^[A-Za-z0-9._-]{1,249}$"
DEFAULT_DEADLINE_MS = 30_000.0
MAX_NAME_CHARACTERS = 256
MAX_HEADERS = 256
MAX_TOKENS = 10**9
MAX_TIME_S = 32_503_680_000  # the year 3000
_DAY_MS = 86_400_000
MAX_MILLIS = 30 * _DAY_MS


def _whole(value: float) -> int:
    if not value.is_integer():
        raise ValueError("not a whole number")
    return int(value)


def _epoch_s(value: float | str) -> float:
    if isinstance(value, str):
        try:
            moment = datetime.fromisoformat(value.upper())
        except ValueError:
            # The library's own message would repeat the input.
            raise PydanticCustomError("time", "should be epoch seconds or RFC 3339") from None
        if moment.tzinfo is None:
            raise PydanticCustomError("time", "has no time zone; end it with Z for UTC")
        value = moment.timestamp()
    if value < 0:
        raise PydanticCustomError("time", "is before 1970")
    if value > MAX_TIME_S:
        raise PydanticCustomError("time", "is past the year 3000; send seconds, not milliseconds")
    return value


def _is_result(result: Any) -> bool:
    if not isinstance(result, dict):
        return result is None or (isinstance(result, int | float) and abs(result) < 1e15)
    numbers = (result.get(name) for name in ("confidence", "score", "value"))
    return isinstance(result.get("matched"), bool | None) and all(
        not isinstance(n, dict) and _is_result(n) for n in numbers
    )


def _check_signals(signals: dict[str, Any]) -> dict[str, Any]:
    for key, given in signals.items():
        if ":" in key:
            is_fine = _is_result(given)
        elif isinstance(given, dict):
            is_fine = all(map(_is_result, given.values()))
        else:
            is_fine = given is None or all(
                isinstance(name, str) for name in (given if isinstance(given, list) else [given])
            )
        if not is_fine:
            raise PydanticCustomError(
                "signals", "should map a type to names or to results by name, or type:name to a result"
            )
    return signals


def rising(sizes: tuple[int, ...]) -> tuple[int, ...]:
    if not sizes[0] <= sizes[1] <= sizes[2]:
        raise PydanticCustomError("size", "should give the least, likely and most tokens, in that order")
    return sizes


def _mended_from_python(kind: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
    """JSON is mended before it is parsed, so only an event that is built in Python pays for this."""
    schema = handler(kind)
    mending = core_schema.no_info_before_validator_function(mend_value, schema)
    return core_schema.json_or_python_schema(schema, mending)


_MENDED = GetPydanticSchema(_mended_from_python)
# Callers may already send such a field with a meaning of their own, and their reports must still count.
_OR_ABSENT = GetPydanticSchema(
    lambda kind, handler: core_schema.with_default_schema(handler(kind), default=None, on_error="default")
)
_Object = Annotated[dict[str, Any], _MENDED]
Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_CHARACTERS)]
MAX_NAMES = 256
Names = Annotated[FrozenItems[Name], Field(max_length=MAX_NAMES, strict=False)]
Millis = Annotated[float, Field(ge=0, le=MAX_MILLIS)]
_TOKEN_RANGE = Field(ge=0, le=MAX_TOKENS)
if TYPE_CHECKING:
    Tokens = int
    Time = float
else:
    # Data frames write 100 as 100.0. Both types are plain numbers once validated.
    Tokens = Annotated[
        Annotated[int, _TOKEN_RANGE] | Annotated[float, _TOKEN_RANGE, AfterValidator(_whole)],
        Field(union_mode="left_to_right"),
    ]
    Time = Annotated[float | str, AfterValidator(_epoch_s)]
_Sizes = Annotated[
    FrozenItems[Tokens], Field(min_length=3, max_length=3, strict=False), AfterValidator(rising)
]
_Hash = Annotated[
    Annotated[str, Field(max_length=128)] | Annotated[int, Field(ge=-(2**63), le=2**64 - 1)],
    Field(union_mode="left_to_right"),
]
# Each pair is the length of a prefix, in any one unit, and its hash. Bare hashes stand for blocks of equal length.
_PrefixHash = Annotated[tuple[Annotated[int, Field(ge=1, le=10**12)], _Hash], Field(strict=False)]
_PrefixHashes = Annotated[
    Annotated[Items[_PrefixHash], Field(max_length=MAX_PREFIX_HASHES)]
    | Annotated[Items[_Hash], Field(max_length=MAX_PREFIX_HASHES)],
    Field(union_mode="left_to_right"),
]
SignalResults = Annotated[dict[str, Any], Field(max_length=4096), AfterValidator(_check_signals), _MENDED]
REQUEST_ID_SPELLINGS = AliasChoices(*usual_spellings("request_id"))
PromptPart = Literal["prompt", "tools", "response_format"]
Continuation = Literal["portable", "tool_loop", "nonportable"]
Attempt = Annotated[int, Field(ge=0, le=MAX_ATTEMPT)]


class _Event(BaseModel):
    # Every optional field defaults to None, because `null` means absent.
    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False, hide_input_in_errors=True)

    request_id: Name
    """This is the id of the request that the event is about."""
    time: Time | None = None
    """This says when the event happened, in epoch seconds or as RFC 3339 with a zone. Without it, the Kafka
    record's timestamp is used."""


class Request(_Event):
    """Asks which model and deployment should serve one call."""

    # Unknown fields are kept only until `_respelt` has looked at them.
    model_config = ConfigDict(extra="allow", json_schema_extra=describe_in_schema)

    request_id: Name = Field(validation_alias=REQUEST_ID_SPELLINGS)
    """This is an id that you choose, and that the decision repeats. A request that reuses an id gets the
    first decision again. An id that was refused as `invalid` is not remembered, and may be used again."""
    type: Literal["request"] | None = None
    """This is the kind of event. It is needed in files, and not on the requests topic."""
    route: Name | None = None
    """This is the name of the route to take. Without it, the policy's rules choose one."""
    model: Name | None = None
    """This is `auto`, one of a route's `model_names`, an entrypoint, or the name of a model. A model that is
    named is checked against the constraints, and is never replaced."""
    input_tokens: Tokens | None = None
    """This is the size of the input. Without it, the size is estimated from the prompt."""
    # Stands in for a prompt that was measured elsewhere, and then overrides `input_tokens`.
    input_estimate: Entries[PromptPart, _Sizes] | None = None
    """This is the size of a prompt that was measured elsewhere, as `[least, likely, most]` tokens for each of
    `prompt`, `tools` and `response_format`. It overrides `input_tokens`."""
    max_output_tokens: Tokens | None = None
    """This is the output budget, which is the most tokens that the reply may have. It counts towards context
    windows, token limits and budgets."""
    # How many replies are asked for. Only a tenant's budget reads it.
    n: Annotated[Annotated[int, Field(ge=1, le=1024)] | None, _OR_ABSENT] = None
    """This says how many replies the call asks for. A tenant's budget reserves the cost of them all."""
    messages: Annotated[Items[dict[str, Any]], Field(max_length=MAX_MESSAGES), _MENDED] | None = Field(
        None, repr=False
    )
    """This is the conversation, in OpenAI's chat or Responses format or in Anthropic's. It never reaches a
    decision, a log, a metric or a dead letter."""
    prompt: Annotated[str, _MENDED] | None = Field(None, repr=False)
    """This is the text of one user message, as a short way to give `messages`."""
    tools: Annotated[Items[dict[str, Any]], Field(max_length=MAX_TOOLS), _MENDED] | None = Field(
        None, repr=False
    )
    """These are the tools that the call offers. The model then needs the capability `tools`."""
    response_format: _Object | None = Field(None, repr=False)
    """This is the format that the reply must have. With a JSON schema, the model needs the capability
    `json_schema`."""
    capabilities: Names | None = None
    """This says what the model must be able to do, beside what the prompt implies: `tools`, `vision`,
    `audio`, `video`, `json_schema`, `reasoning`, or a label of your own."""
    api_format: Name | None = None
    """This is the API that the model must speak. Put commas between several that would do."""
    provider: Name | None = None
    """This is the provider that the deployment must be at."""
    region: Name | None = None
    """This is the region that the deployment must declare."""
    tenant: Name | None = None
    """This says whose request this is. The tenant's limits, budget and constraints then apply."""
    data_class: Name | None = None
    """This is the class of data that the prompt holds, such as `pii`. The model and its deployment must allow
    it."""
    exclude: Names | None = None
    """This says what must not be chosen, each as a model, a deployment or `model/deployment`."""
    session_id: Name | None = None
    """This names the session, for session protection and cache affinity. Use it as the record's key too."""
    conversation_id: Name | None = None
    """This names one conversation within the session."""
    continuation: Continuation | None = None
    """This says whether this turn can move to another model. `tool_loop` must stay with its model, and
    `nonportable` with its deployment. Without it, the messages show whether a tool loop is under way."""
    prefix_key: Annotated[str, Field(max_length=4096), _MENDED] | None = Field(None, repr=False)
    """Requests with the same key prefer the same deployment, whose cache is then warm. Only a hash of the key
    is stored."""
    prefix_hashes: Annotated[_PrefixHashes | None, _OR_ABSENT] = Field(None, repr=False)
    """These are hashes of the prompt's prefixes, which let a route follow caches without the text. A
    malformed list is ignored."""
    user_id: Name | None = None
    """This says who the user is, for `authz` signals and the `gmtrouter` algorithm."""
    user_groups: Names | None = None
    """These are the groups that the user is in, for `authz` signals."""
    tool_choice: Annotated[str | dict[str, Any], _MENDED] | None = Field(None, repr=False)
    """This is the call's `tool_choice`, which `conversation` signals can test."""
    metadata: _Object | None = Field(None, repr=False)
    """These are values of your own, which `metadata` signals can test."""
    signals: SignalResults | None = None
    """These are results of signals that you have computed yourself, such as `{"domain": "math"}`. They are
    trusted, and are not computed again."""
    # The guards' signals, for a prompt that was read elsewhere.
    guard_signals: Annotated[SignalResults | None, _OR_ABSENT] = None
    """These are results of the guards' signals, in the same form, for a prompt that was read elsewhere.
    Guards then use these alone."""
    # Checked by the routes that read them. To all others they are as harmless as any unknown field.
    embedding: Annotated[Any, WithJsonSchema({"type": "array", "items": {"type": "number"}})] = Field(
        None, repr=False
    )
    """This is the prompt's embedding, for the algorithms that compare embeddings. It saves the time to encode
    the prompt."""
    temperature: Annotated[Any, WithJsonSchema({"type": "number"})] = None
    """This is the temperature of the calls that a looper or `execute` makes."""
    execute: Annotated[bool | None, _OR_ABSENT] = None
    """With `true`, the job runner makes the call when there is capacity, and writes a result."""
    # These two are checked only with `execute`.
    params: Annotated[Any, WithJsonSchema({"type": "object"}), _MENDED] = Field(None, repr=False)
    """With `execute`, these are further fields of the call's body, or the whole body."""
    api: Annotated[Any, WithJsonSchema({"enum": ["chat", "responses", "embeddings", "messages"]})] = None
    """With `execute`, this is the API to call. Without it, that is `chat`."""
    deadline_ms: Millis | None = None
    """A request that is older than this when it is read is answered `expired`. Without it, the deadline is 30
    seconds, or 24 hours with `execute`."""
    preview: bool | None = None
    """With `true`, the worker decides and explains, but counts no call and changes nothing."""
    explain: bool | None = None
    """With `true`, the decision also has every candidate's values."""
    reply_to: Annotated[str, Field(pattern=TOPIC_PATTERN)] | None = None
    """This is a further topic to which the answer is copied. It must exist, and match the worker's
    `--reply-topics`."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        """A hook would slow every parse by a sixth, so the readers of JSON call it only if there are other fields."""
        schema = handler(source)
        respelling = core_schema.no_info_after_validator_function(cls._respelt, schema)
        return core_schema.json_or_python_schema(schema, respelling)

    @classmethod
    def model_validate_json(cls, json_data: str | bytes | bytearray, **options: Any) -> Self:
        return cls.model_validate(super().model_validate_json(json_data, **options))

    def _respelt(self) -> Self:
        if others := self.__pydantic_extra__:
            found = SPELLINGS.read(others, self.__dict__)
            others.clear()
            self.__pydantic_fields_set__.intersection_update(self.__dict__)
            for field, value in found.items():
                if field in CONSTRAINTS or field in ("messages", "tools"):
                    self._take(field, value)
                else:
                    with suppress(
                        ValidationError
                    ):  # such as a `user` that is an object, and so not the providers'
                        self._take(field, value)
        return self

    def _take(self, field: str, value: Any) -> None:
        alone = Request.__pydantic_validator__.validate_python({"request_id": "-", field: value})
        self.__dict__[field] = alone.__dict__[field]
        self.__pydantic_fields_set__.add(field)


# In other systems' events `Type`, `Time`, `Params` and the like mean other things, and are too common to be taken for ours.
SPELLINGS = Spellings(
    [name for name in Request.model_fields if name not in ("type", "time", "execute", "params", "api")]
)


def request_field(key: str) -> str | None:
    """The field of a request that a key fills, in any spelling that is understood."""
    return key if key in Request.model_fields else SPELLINGS.field_of(key)


def with_defaults(fields: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Our own spelling wins in a request, so a default is left out where `fields` spell it in another way."""
    # A system prompt is added to the messages, and does not replace them.
    respelt = {request_field(key) for key in fields if key.lower() not in ("system", "instructions")}
    return {name: value for name, value in defaults.items() if name not in respelt} | dict(fields)


class _Report(_Event):
    attempt: Attempt | None = None
    """This says which try this is. The first call is 0, which is the default, and each fallback takes the
    next number."""
    model: Name | None = None
    """This is the model that was called. Without it, the model of the decision is assumed."""
    deployment: Name | None = None
    """This is the deployment that was called. Without it, the deployment of the decision is assumed."""
    reasoning_effort: Name | None = None
    """This is the reasoning effort of the call, if it differs from the decision's."""
    lora_name: Name | None = None
    """This is the LoRA adapter that was called, if it differs from the decision's."""
    # For a call that no decision picked: whom to charge, and the request whose job made the call.
    tenant: Annotated[Name | None, _OR_ABSENT] = None
    """For a call that no decision chose, this is the tenant that pays for it."""
    route: Annotated[Name | None, _OR_ABSENT] = None
    """For a call that no decision chose, this is the route that it is counted under."""
    parent_id: Annotated[Name | None, _OR_ABSENT] = None
    """For a call that a job made, this is the id of the job's request, whose tenant pays."""


class Started(_Report):
    """Opens a lease for a fallback, or for a call that was routed elsewhere."""

    type: Literal["started"] | None = None
    """This is the kind of event. It must be given, because an event without it is read as a completion."""
    input_tokens: Annotated[Tokens | None, _OR_ABSENT] = None
    """These are the input tokens to reserve against limits and budgets."""
    max_output_tokens: Annotated[Tokens | None, _OR_ABSENT] = None
    """These are the output tokens to reserve against limits and budgets."""


class Completion(_Report):
    """Tells how one call ended."""

    type: Literal["completion"] | None = None
    """This is the kind of event. It is needed in files, and not on the completions topic."""
    status: Status | None = None
    """This says how the call ended. Without it, `http_status` and `error_code` decide, and with none of the
    three it is `ok`."""
    http_status: Annotated[int, Field(ge=100, le=599)] | None = None
    """This is the HTTP status of the provider's reply."""
    # The provider's name for the error. It is only classified, and goes no further.
    error_code: Annotated[Any, WithJsonSchema({"type": ["string", "integer"]}), _MENDED] = Field(
        None, repr=False
    )
    """This is the provider's name for the error, such as `insufficient_quota`. It tells whose fault the
    failure was."""
    ttft_ms: Millis | None = None
    """This is the time to the first token. Leave it out unless the reply was streamed."""
    tpot_ms: Millis | None = None
    """This is the time for each further token. Without it, it is worked out from `duration_ms`, `ttft_ms` and
    `output_tokens`."""
    duration_ms: Millis | None = None
    """This is the time that the whole call took."""
    input_tokens: Tokens | None = None
    """These are the input tokens that the call used, including those that were read from a cache or written
    to it."""
    output_tokens: Tokens | None = None
    """These are the tokens of the reply."""
    cached_tokens: Tokens | None = None
    """This says how many of the input tokens were read from a cache."""
    cache_write_tokens: Tokens | None = None
    """This says how many of the input tokens were written to a cache."""
    # Its id is not one of ours, so it closes the oldest lease on its deployment.
    foreign: bool | None = None
    """With `true`, the id is not that of a request, so the oldest open call on the deployment is taken to
    have ended."""
    # `gateway` says that no worker decided this call, so having no lease is no fault.
    decided_by: Annotated[Name | None, _OR_ABSENT] = None
    """The value `gateway` says that a gateway decided this call by itself, so the worker expects no decision
    for it."""
    # For such a call, what stands in for the counts that the provider did not give.
    reserved_input_tokens: Annotated[Tokens | None, _OR_ABSENT] = None
    """For a call that a gateway decided, these are the input tokens to charge if the provider gave no
    count."""
    reserved_output_tokens: Annotated[Tokens | None, _OR_ABSENT] = None
    """For a call that a gateway decided, these are the output tokens to charge if the provider gave no
    count."""
    retry_after_ms: Annotated[float, Field(ge=0)] | None = None
    """This says how long the provider asked the caller to wait."""
    headers: Annotated[dict[str, Any], Field(max_length=MAX_HEADERS), _MENDED] | None = Field(
        None, repr=False
    )
    """These are the headers of the provider's reply. `Retry-After` and the rate-limit headers are read, and
    the others are ignored."""

    def outcome(self) -> Status:
        """The status, corrected by what the HTTP status and the error code say."""
        status, http_status, code = self.status or "ok", self.http_status, self.error_code
        if (http_status is None or http_status < 400) and (not code or self.status == "ok"):
            return status
        return outcome_of(status, http_status or http_error(code), code if isinstance(code, str) else None)

    def latencies_ms(self) -> tuple[float | None, float | None, float | None]:
        """TTFT, TPOT and total time. One is never made up from another."""
        ttft, tpot, total, tokens = self.ttft_ms, self.tpot_ms, self.duration_ms, self.output_tokens
        if tpot is None and ttft is not None and total is not None and total > ttft and tokens and tokens > 1:
            tpot = (total - ttft) / (tokens - 1)
        return ttft, tpot, total


AnswerOutcome = Literal["good_fit", "underpowered", "overprovisioned", "failed"]


class Feedback(_Event):
    """Says how good an answer was, that it beat another model's, or how well its model suited the request."""

    type: Literal["feedback"] | None = None
    """This is the kind of event. It must be given, because an event without it is read as a completion."""
    model: Name | None = None
    """This is the model whose answer is rated. Without it, that is the model of the request's last attempt,
    while the worker remembers it."""
    user_id: Name | None = Field(None, repr=False)
    """This says who gives the rating. It is not taken from the request."""
    score: Annotated[float, Field(ge=0, le=1)] | None = None
    """This says how good the answer was, where 1 is best. Give at least one of `score`, `loser` and
    `outcome`."""
    loser: Name | None = None
    """This is a model whose answer was worse than this one."""
    outcome: AnswerOutcome | None = None
    """This says how well the model suited the request. Adaptation learns from it."""
    # Whose outcome it is, in case the worker no longer remembers the request.
    route: Name | None = None
    """This is the decision's route, in case the worker no longer remembers the request."""
    recipe: Name | None = None
    """This is the decision's recipe, in case the worker no longer remembers the request."""

    @model_validator(mode="after")
    def _says_something(self) -> "Feedback":
        if self.score is None and self.loser is None and self.outcome is None:
            raise PydanticCustomError("feedback", "needs a score from 0 to 1, a loser or an outcome")
        if self.loser is not None and self.loser == self.model:
            raise PydanticCustomError("feedback", "names one model as both winner and loser")
        return self


Report = Started | Completion | Feedback
Event = Request | Report
EventT = TypeVar("EventT", bound=Event)
REQUESTS: Mapping[str, type[Request]] = {"request": Request}
REPORTS: Mapping[str, type[Report]] = {"completion": Completion, "started": Started, "feedback": Feedback}
KINDS: Mapping[str, type[Event]] = {**REQUESTS, **REPORTS}


def no_call(request_id: str) -> Completion:
    """Gives back what a decision holds. Without the zeros, a tenant would pay for a call that was never made."""
    return Completion(request_id=request_id, status="cancelled", input_tokens=0, output_tokens=0)


def report_bytes(event: Report) -> bytes:
    return orjson.dumps({"type": type(event).__name__.lower()} | event.model_dump(exclude_none=True))


def time_allowed(request: Request, sent_s: float | None) -> tuple[float | None, float]:
    """When the request was made, if that is known, and the milliseconds that it allows from then."""
    asked_s = sent_s if request.time is None else request.time
    if request.deadline_ms is None:
        return asked_s, _DAY_MS if request.execute else DEFAULT_DEADLINE_MS
    return asked_s, request.deadline_ms
