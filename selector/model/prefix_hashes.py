"""A prompt as chained hashes of its beginnings, which is all that routing to a prefix cache needs of it."""

from bisect import bisect_left
from itertools import accumulate
from typing import Any

from pydantic_core import to_json
from xxhash import xxh3_64, xxh3_64_hexdigest

from selector.model.content import CAPABILITY_BY_PART
from selector.model.events import Request

# Blocks grow by a quarter, so that a long prompt has few: 24 for 100 KB.
_BLOCK_ENDS = (256, 512, 768, *(int(1024 * 1.25**n) for n in range(64)))
_INSTRUCTIONS = ("system", "developer")
# An image's bytes say nothing of its tokens, so its hash stands in for it, repeated to about 500 tokens.
_MEDIA_REPEATS = 128
# Callers move this marker from turn to turn, and the model never reads it.
_NOT_READ = "cache_control"


def prefix_hashes(request: Request) -> list[tuple[int, str]]:
    """The request's `prefix_hashes`, as (bytes, hash), from its tools and messages. Empty if it has no prompt.

    Besides the blocks, three places get a hash: the end of the instructions, which other conversations share,
    the end of the turn before, which the last request of this conversation had, and the end of the prompt.
    """
    messages = _messages(request)
    if not messages:
        return []
    pieces = [_tools_bytes(request), *map(_message_bytes, messages)]
    starts, data = list(accumulate(map(len, pieces))), memoryview(b"".join(pieces))
    ends = {*_BLOCK_ENDS[: bisect_left(_BLOCK_ENDS, len(data))], len(data)}
    ends |= {starts[_opening(messages)], starts[_last_reply(messages)]}
    hasher, hashes, done = xxh3_64(_scope(request)), [], 0
    for end in sorted(ends - {0}):
        hasher.update(data[done:end])
        hashes.append((end, hasher.hexdigest()))
        done = end
    return hashes


def conversation_key(request: Request) -> str | None:
    """A hash of the instructions and the first message, which every turn of a conversation repeats."""
    messages = _messages(request)
    if not messages:
        return None
    return xxh3_64_hexdigest(
        _scope(request) + b"".join(map(_message_bytes, messages[: _opening(messages) + 1]))
    )


def _scope(request: Request) -> bytes:
    """The same text gives each tenant other hashes."""
    return _encoded(f"{request.tenant or ''}\0")


def _messages(request: Request) -> list[dict[str, Any]]:
    messages = request.messages or []
    return [*messages, {"role": "user", "content": request.prompt}] if request.prompt else messages


def _opening(messages: list[dict[str, Any]]) -> int:
    """The position of the first message that is not an instruction."""
    return next((n for n, message in enumerate(messages) if message.get("role") not in _INSTRUCTIONS), 0)


def _last_reply(messages: list[dict[str, Any]]) -> int:
    """Where the model's last reply begins. In the Responses format one reply can be several items."""
    position = len(messages)
    while position and not _is_reply(messages[position - 1]):
        position -= 1
    while position and _is_reply(messages[position - 1]):
        position -= 1
    return position


def _is_reply(message: dict[str, Any]) -> bool:
    role = message.get("role")
    return role == "assistant" if role else not str(message.get("type")).endswith("_output")


def _tools_bytes(request: Request) -> bytes:
    return _json([_read_keys(tool) for tool in request.tools]) if request.tools else b""


def _message_bytes(message: dict[str, Any]) -> bytes:
    content, head = message.get("content"), _encoded(f"\0{message.get('role')}\0")
    if isinstance(content, str):
        body = _encoded(content)
    else:
        body = b"".join(map(_part_bytes, content)) if isinstance(content, list) else b""
    if len(message) == 2 and content is not None:
        return head + body
    rest = {key: each for key, each in message.items() if each and key not in ("role", "content", _NOT_READ)}
    return head + body + (_json(rest) if rest else b"")


def _part_bytes(part: Any) -> bytes:
    if not isinstance(part, dict):
        return _json(part)
    if isinstance(text := part.get("text"), str):
        return _encoded(text)
    if isinstance(inner := part.get("content"), list):  # a tool's result has parts of its own
        return _json(_read_keys(part) | {"content": None}) + b"".join(map(_part_bytes, inner))
    data, kind = _json(_read_keys(part)), str(part.get("type"))
    return xxh3_64_hexdigest(data).encode() * _MEDIA_REPEATS if kind in CAPABILITY_BY_PART else data


def _read_keys(block: dict[str, Any]) -> dict[str, Any]:
    return {key: each for key, each in block.items() if key != _NOT_READ} if _NOT_READ in block else block


def _json(value: Any) -> bytes:
    return to_json(value, serialize_unknown=True)


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")
