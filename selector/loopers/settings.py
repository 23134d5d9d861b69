"""`global.integrations.looper`, and the value types that the loopers' blocks share."""

import re
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from selector.schema.section import Count, Label, Seconds, Section, list_accepted_keys

_CALL_TIMEOUT_S = 1200.0
_ZERO = re.compile(r"0+(\.0*)?")
_LIMIT_KEY = re.compile(r"(max|min)_.*|.*_(seconds|tokens)|threshold")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def http_url(text: str) -> str:
    try:
        url = urlsplit(text)
        is_fine = url.scheme in ("http", "https") and url.hostname and url.port != 0 and text.isprintable()
    except ValueError:  # its message would quote the URL, which can hold a key
        is_fine = False
    if not is_fine:
        raise ValueError("should be a URL that starts with http:// or https://")
    return text


def sendable(headers: dict[str, str]) -> dict[str, str]:
    if not all(_HEADER_NAME.fullmatch(name) and value.isprintable() for name, value in headers.items()):
        raise ValueError("has a name or a value that an HTTP header cannot hold")
    return headers


Url = Annotated[str, AfterValidator(http_url)]
Headers = Annotated[dict[str, str], AfterValidator(sendable)]
Temperature = Annotated[float, Field(ge=0, le=2)]
Text = Annotated[str, Field(max_length=65_536)]
Labels = Annotated[list[Label], Field(max_length=256)]
OnError = Literal["skip", "fail"]


def _allow_unset(schema: dict[str, Any], kind: type[Section]) -> None:
    for key, shape in schema["properties"].items():
        schema["properties"][key] = {
            "anyOf": [shape, {"enum": ["", 0] if _LIMIT_KEY.fullmatch(key) else [""]}]
        }
    list_accepted_keys(schema, kind)


class Block(Section):
    """Files written by vLLM Semantic Router spell an unset text as "" and an unset limit as 0."""

    model_config = ConfigDict(json_schema_extra=_allow_unset)

    @model_validator(mode="before")
    @classmethod
    def _drop_unset(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {
            key: value
            for key, value in data.items()
            if value != "" and not (_LIMIT_KEY.fullmatch(key) and _ZERO.fullmatch(str(value)))
        }


class Aliases(Block):
    is_open = True

    model_names: Labels = Field(default_factory=list)
    """These are the names that ask for this looper in a request's `model`. They replace the usual name."""


class FlowState(Block):
    is_open = True
    unused_keys = "store_backend file redis"

    ttl_seconds: Seconds = 1800
    """This says how long a workflow that is paused for a tool call can be resumed."""


class Flow(Aliases):
    state: FlowState = Field(default_factory=FlowState)
    """This says how paused workflows are kept."""


class LooperIntegration(Block):
    is_open = True
    unused_keys = "grpc_max_msg_size_mb retry_count"

    endpoint: Url | None = None
    """This is the URL of an OpenAI-style chat API that gets every call of a looper or a helper. Without it,
    each call goes to its deployment's own address."""
    # 30 leaves `policy_version` alone, as it did when it was the default.
    timeout_seconds: Seconds | None = Field(None, exclude_if=lambda seconds: seconds == 30)
    """This says how long one call may take. Without this key, the limit is 1,200 seconds."""
    headers: Headers = Field(default_factory=dict, exclude=True, repr=False)
    """These are headers that are sent to `endpoint`, such as `Authorization`."""
    max_response_bytes_mb: Annotated[float, Field(gt=0, le=4096)] = 32
    """This is the largest reply that is read, in MiB after decompression."""
    max_calls: Annotated[int, Field(ge=1, le=1024)] = 64
    """This is the most calls that one job may make."""
    max_total_tokens: Count = 4_000_000
    """This is the most tokens of input and output that one job may use."""
    job_timeout_seconds: Seconds = 3600
    """This says how long one job may take."""
    send_model: Literal["name", "provider_model_id"] = "name"
    """This says whether a call to `endpoint` names the model by its `name` or by its `provider_model_id`."""
    remom: Aliases = Field(default_factory=Aliases)
    """These are the model names that ask for a `remom` route. The usual one is `vllm-sr/remom`."""
    fusion: Aliases = Field(default_factory=Aliases)
    """These are the model names that ask for a `fusion` route. The usual one is `vllm-sr/fusion`."""
    flow: Flow = Field(default_factory=Flow)
    """This block holds the model names that ask for a `workflows` route, and says how paused workflows are
    kept. The usual name is `vllm-sr/flow`."""

    @property
    def call_timeout_s(self) -> float:
        return self.timeout_seconds or _CALL_TIMEOUT_S

    def aliases(self) -> dict[str, str]:
        """The model names that ask for a looper, to its type."""
        return {
            **dict.fromkeys(self.remom.model_names or ["vllm-sr/remom"], "remom"),
            **dict.fromkeys(self.fusion.model_names or ["vllm-sr/fusion"], "fusion"),
            **dict.fromkeys(self.flow.model_names or ["vllm-sr/flow"], "workflows"),
        }
