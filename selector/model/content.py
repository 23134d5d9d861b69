"""What a request's messages and tools hold, and the capabilities they need."""

import re
from collections.abc import Iterator
from typing import Any

from selector.model.events import Request

_CAPABILITY_ALIASES = {
    "image_input": "vision",
    "audio_input": "audio",
    "video_input": "video",
    "structured_output": "json_schema",
    "structured_json": "json_schema",
    "tool_use": "tools",
    "function_calling": "tools",
    "text": "chat",
}
# A card that lists none of these only describes its model, and rules nothing out.
KNOWN_CAPABILITIES = frozenset({"chat", "tools", "vision", "audio", "video", "json_schema", "reasoning"})
CAPABILITY_BY_PART = {
    "image_url": "vision",
    "input_image": "vision",
    "image": "vision",
    "input_audio": "audio",
    "audio_url": "audio",
    "audio": "audio",
    "video_url": "video",
    "input_video": "video",
    "video": "video",
    "computer_screenshot": "vision",
}
_NOT_PROSE = frozenset(
    {
        "role",
        "type",
        "url",
        "image_url",
        "data",
        "file_data",
        "result",
        "signature",
        "encrypted_content",
        "thought_signature",
    }
)
_TOOL_DATA = frozenset({"input", "arguments"})
_MAY_HOLD_JSON = frozenset({"arguments", "content", "output", "text"})
_KEYWORD = re.compile(r"[a-z_]{1,40}")
_BASE64 = re.compile(r"(?:data:[\w/+.;=-]{1,100},)?[A-Za-z0-9+/_=-]{200,}")
_ESCAPE = re.compile(r'\\(?:u([0-9a-fA-F]{4})|([nrt"/\\]))')
MEDIA_CAPABILITIES = frozenset(CAPABILITY_BY_PART.values())
# Calls that the caller must answer. The provider answers those of its own tools, such as a web search.
_CALLS = frozenset(
    {
        "tool_use",
        "function_call",
        "custom_tool_call",
        "computer_call",
        "local_shell_call",
        "shell_call",
        "apply_patch_call",
    }
)


def capability(name: str) -> str:
    name = name.strip().lower()
    return _CAPABILITY_ALIASES.get(name, name)


def parts(message: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each part of a message as (kind, text). The kind is `text` or the capability that reads it."""
    content = message.get("content")
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, str):
            yield "text", part
        elif isinstance(part, dict):
            if needed := CAPABILITY_BY_PART.get(str(part.get("type"))):
                yield needed, ""
            elif isinstance(text := part.get("text", part.get("content")), str):
                yield "text", text


def blocks(message: dict[str, Any]) -> Iterator[str | dict[str, Any]]:
    """Every text and block of a message, also those inside tool results and documents, in no set order.

    An item of the Responses format that is no message, such as a call or its output, is a block itself.
    """
    waiting = [message.get("content") if "role" in message else message]
    while waiting:
        item = waiting.pop()
        if isinstance(item, str):
            yield item
        elif isinstance(item, list):
            waiting += item
        elif isinstance(item, dict):
            yield item
            source = item.get("source")
            inner = source.get("content") if isinstance(source, dict) else None
            waiting += filter(None, (item.get("content"), item.get("output"), inner))


def media_in(message: dict[str, Any]) -> list[str]:
    """The capability that reads each image, sound and video of a message."""
    if isinstance(message.get("content"), str):
        return []
    kinds = (str(block.get("type")) for block in blocks(message) if isinstance(block, dict))
    return [CAPABILITY_BY_PART[kind] for kind in kinds if kind in CAPABILITY_BY_PART]


def request_text(request: Request) -> str | None:
    """The last user message, or the prompt. None when the request came without either."""
    for message in reversed(request.messages or ()):
        if message.get("role") == "user":
            return "\n".join(text for kind, text in parts(message) if kind == "text")
    return request.prompt or ("" if request.messages else None)


def whole_text(request: Request) -> str | None:
    """None when the request came without a conversation."""
    return "\n".join(all_texts(request)) if request.messages or request.prompt else None


def all_texts(request: Request) -> list[str]:
    """Every text of every turn, tool call, tool result and tool.

    It takes all values, so that a format's new field is read too. Only the data of media and of signatures is left out.
    """
    texts: list[str] = []
    waiting: list[Any] = [request.response_format, request.tools, request.prompt, request.messages]
    while waiting:
        item = waiting.pop()
        if isinstance(item, str):
            texts.append(item)
        elif isinstance(item, list | tuple):
            waiting += reversed(item)
        elif isinstance(item, dict):
            waiting += reversed(_texts_of_block(item))
        elif type(item) is int and item > 10**6:  # it may be a card or a phone number in a tool's input
            texts.append(str(item))
    return texts


def _texts_of_block(block: dict[str, Any]) -> list[Any]:
    values = []
    for key, value in block.items():
        if key in _TOOL_DATA and isinstance(value, dict):
            values.append(_text_of_data(value))
        elif not isinstance(value, str):
            values.append(value)
        elif key in _MAY_HOLD_JSON and "\\" in value and value.lstrip()[:1] in ("{", "["):
            values.append(_ESCAPE.sub(_unescaped, value))
        elif not (key in _NOT_PROSE and _is_encoded(key, value, block)):
            values.append(value)
    return values


def _text_of_data(data: dict[str, Any]) -> str:
    """With its keys, since one may be an address, or tell that its value is a phone number or a secret."""
    lines: list[str] = []
    waiting: list[tuple[str, Any]] = [("", data)]
    while waiting:
        label, item = waiting.pop()
        if isinstance(item, dict):
            lines.append(label)
            waiting += [(f"{key}: ", value) for key, value in reversed(item.items())]
        elif isinstance(item, list) and item:
            waiting += [("", value) for value in reversed(item[1:])]
            waiting.append((label, item[0]))
        else:
            lines.append(f"{label}{item}")
    return "\n".join(filter(None, lines))


def _is_encoded(key: str, value: str, block: dict[str, Any]) -> bool:
    if key in ("role", "type"):
        return _KEYWORD.fullmatch(value) is not None
    return block.get("type") != "text" and _BASE64.fullmatch(value) is not None


def _unescaped(escape: re.Match[str]) -> str:
    """Half of a surrogate pair cannot be encoded, and belongs to no name or number."""
    if escape[1]:
        return " " if 0xD800 <= (code := int(escape[1], 16)) < 0xE000 else chr(code)
    return "\n" if escape[2] in "nrt" else escape[2]


def tool_calls(message: dict[str, Any]) -> list[Any]:
    calls = message.get("tool_calls")
    return calls if isinstance(calls, list) else []


def needed_capabilities(request: Request) -> frozenset[str]:
    needed = {capability(name) for name in request.capabilities or ()}
    if request.tools:
        needed.add("tools")
    if request.response_format and request.response_format.get("type") == "json_schema":
        needed.add("json_schema")
    for message in request.messages or ():
        needed.update(media_in(message))
    return frozenset(needed)


def _kinds(message: dict[str, Any]) -> list[str]:
    content = message.get("content")
    return (
        [str(part.get("type")) for part in content if isinstance(part, dict)]
        if isinstance(content, list)
        else []
    )


def count_tool_calls(messages: list[dict[str, Any]]) -> int:
    return sum(
        len(tool_calls(message))
        + isinstance(message.get("function_call"), dict)
        + (str(message.get("type")) in _CALLS)
        + _kinds(message).count("tool_use")
        for message in messages
    )


def roles_of(messages: list[dict[str, Any]]) -> list[Any]:
    """The roles as OpenAI's chat format would have them, where each tool result is a message with the role `tool`."""
    roles: list[Any] = []
    for message in messages:
        role, kinds = message.get("role"), _kinds(message)
        if results := kinds.count("tool_result"):
            roles += ["tool"] * results + [role] * (len(kinds) > results)
        elif role == "function" or str(message.get("type")).endswith("_call_output"):
            roles.append("tool")
        else:
            roles.append(role)
    return roles


def in_tool_loop(messages: list[dict[str, Any]]) -> bool:
    roles = roles_of(messages)
    unanswered = count_tool_calls(messages) > roles.count("tool")
    return unanswered or roles[-1:] == ["tool"] or roles[-2:] == ["tool", "user"]


def continuation_of(request: Request) -> str:
    return request.continuation or ("tool_loop" if in_tool_loop(request.messages or []) else "portable")
