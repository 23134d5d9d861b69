"""What routing reads in the body of a call to a provider."""

from collections.abc import Mapping
from typing import Any

from selector.model.size import Size, total
from selector.model.text_size import text_size

# As a request names the formats of the models that speak each API.
API_FORMATS = {
    "chat": "openai",
    "responses": "openai,responses",
    "embeddings": "openai",
    "messages": "anthropic",
}
_SHARED_KEYS = ("tools", "tool_choice", "metadata", "prompt_cache_key")
# Only these keys of a body are read, so a caller cannot write a field of the request such as `tenant` or `signals`.
_READ_KEYS = {
    "chat": (
        *_SHARED_KEYS,
        "messages",
        "functions",
        "function_call",
        "response_format",
        "max_tokens",
        "max_completion_tokens",
        "n",
    ),
    "responses": (*_SHARED_KEYS, "input", "instructions", "text", "max_output_tokens"),
    "messages": (*_SHARED_KEYS, "messages", "system", "output_config", "output_format", "max_tokens"),
    "embeddings": (),
}


def fields_of_body(api: str, body: Mapping[str, Any]) -> dict[str, Any]:
    """Fields of a request, some in the provider's spelling. Raises ValueError, whose text names the key."""
    if api in ("chat", "messages") and not body.get("messages"):
        raise ValueError("messages: should be a list of one message or more.")
    if api == "chat" and (n := body.get("n")) is not None and not (type(n) is int and 1 <= n <= 1024):
        raise ValueError("n: should be a whole number from 1 to 1,024.")
    fields = {key: body[key] for key in _READ_KEYS[api] if key in body} | {"api_format": API_FORMATS[api]}
    if api == "embeddings":
        fields["input_estimate"] = {"prompt": _embedding_size(body.get("input"))}
    elif api == "responses" and (body.get("previous_response_id") or body.get("conversation")):
        fields["continuation"] = "nonportable"
    return fields


def embedded_text(body: Mapping[str, Any]) -> str | None:
    """For the guards. None if any input is given as tokens, which they cannot read."""
    inputs: list[Any] = given if isinstance(given := body.get("input"), list) else [given]
    return "\n".join(inputs) if all(isinstance(each, str) for each in inputs) else None


def _embedding_size(given: Any) -> Size:
    """A batch is billed whole, but a model's window need hold only the longest of its inputs."""
    is_batch = isinstance(given, list) and given and not isinstance(given[0], int)
    inputs = given if is_batch else [given]
    if not all(isinstance(each, str | list) for each in inputs):
        raise ValueError("input: should be text, tokens, or a list of either.")
    texts, lengths = (
        [e for e in inputs if isinstance(e, str)],
        [len(e) for e in inputs if isinstance(e, list)],
    )
    whole = total([text_size("\n".join(texts)), (sum(lengths),) * 3])
    longest = max([text_size(max(texts, key=len, default="")).least, *lengths])
    return whole._replace(least=min(longest, whole.least))
