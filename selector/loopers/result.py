"""The shape of a job's result. Absent means unknown or not applicable; nothing is ever null."""

from collections.abc import Sequence
from math import fsum
from typing import Any, Literal, Required

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from selector.loopers.reply import Reply
from selector.model.events import Status

MAX_RESULT_BYTES = 900_000


class Usage(TypedDict):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class CallReport(TypedDict, total=False):
    id: Required[str]
    role: Required[str]
    status: Required[Status]
    problem: str
    model: str
    deployment: str
    http_status: int
    error_code: str
    duration_ms: float
    usage: Usage
    cost: float
    currency: str


class Result(TypedDict, total=False):
    """The end of a job."""

    type: Required[Literal["result"]]
    version: Literal[1]  # a result without it is of version 1
    request_id: Required[str]
    status: Required[Literal["ok", "error"]]
    reason: Required[str]
    message: Required[str]
    degraded: bool
    algorithm: str
    model: str
    deployment: str
    response: dict[str, Any]
    error: dict[str, Any]
    calls: Required[list[CallReport]]
    usage: Usage
    cost: float
    metered_cost: float
    currency: str
    unmetered_calls: int
    trace: dict[str, Any]
    time: float
    route: str
    policy_version: str
    source: dict[str, Any]


def usage_of(prompt_tokens: int, completion_tokens: int) -> Usage:
    total = prompt_tokens + completion_tokens
    return {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens, "total_tokens": total}


def is_unmetered(call: CallReport) -> bool:
    """A model may have worked on it and no usage came back. One that was refused, or never sent, is not billed."""
    was_taken = call.get("http_status", 200) < 300 and call.get("problem") not in (
        "unreachable",
        "not_sendable",
    )
    return "model" in call and "usage" not in call and was_taken


def add_totals(result: Result) -> None:
    metered = [call for call in result["calls"] if "usage" in call]
    result["unmetered_calls"] = sum(map(is_unmetered, result["calls"]))
    if not metered:
        return
    result["usage"] = usage_of(
        sum(call["usage"]["prompt_tokens"] for call in metered),
        sum(call["usage"]["completion_tokens"] for call in metered),
    )
    if all("cost" in call for call in metered) and len({call["currency"] for call in metered}) == 1:
        total = fsum(call["cost"] for call in metered)
        result["metered_cost" if result["unmetered_calls"] else "cost"] = total
        result["currency"] = metered[0]["currency"]


def chat_completion(job_id: str, now_s: float, replies: Sequence[Reply]) -> dict[str, Any]:
    choices = []
    for index, reply in enumerate(replies):
        message: dict[str, Any] = {"role": "assistant", "content": reply.content} | reply.others
        if reply.tool_calls:
            message["tool_calls"] = reply.tool_calls
        ending = reply.finish_reason or "stop"
        if reply.tool_calls and ending == "stop":
            ending = "tool_calls"
        choices.append({"index": index, "model": reply.model, "message": message, "finish_reason": ending})
    return {
        "id": f"chatcmpl-{job_id}",
        "object": "chat.completion",
        "created": int(now_s),
        "model": ",".join(reply.model for reply in replies),
        "choices": choices,
    }
