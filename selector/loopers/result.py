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
    """These are the input tokens."""
    completion_tokens: int
    """These are the output tokens."""
    total_tokens: int
    """This is the sum of the two."""


class CallReport(TypedDict, total=False):
    id: Required[str]
    """This is the call's id, under which it was reported."""
    role: Required[str]
    """This says what the call was for, such as `candidate`, `synthesis` or `fallback`."""
    status: Required[Status]
    """This says how the call ended."""
    problem: str
    """This is a code that says more exactly why the call gave no usable answer."""
    model: str
    """This is the model that was called."""
    deployment: str
    """This is the deployment that was called."""
    http_status: int
    """This is the HTTP status of the reply."""
    error_code: str
    """This is the provider's name for the error."""
    duration_ms: float
    """This says how long the call took."""
    usage: Usage
    """These are the tokens that the provider reported for the call."""
    cost: float
    """This says what the call cost, if the model has a price."""
    currency: str
    """This is the currency of that cost."""


class Result(TypedDict, total=False):
    """The end of a job."""

    type: Required[Literal["result"]]
    """This is the kind of event."""
    version: Literal[1]  # a result without it is of version 1
    """This is the version of this format. A result without it has version 1."""
    request_id: Required[str]
    """This is the id of the request that this answers."""
    status: Required[Literal["ok", "error"]]
    """This says whether there is an answer."""
    reason: Required[str]
    """This is a stable code that says how the answer came about, or why there is none."""
    message: Required[str]
    """This is the reason as a sentence for a person. It quotes no prompt, reply or header."""
    degraded: bool
    """This says whether the answer is a fallback, or passed none of its checks."""
    algorithm: str
    """This is the looper or the algorithm of the route."""
    model: str
    """This is the model that gave the answer. In an error of `execute`, it is the one that was tried last."""
    deployment: str
    """With `execute`, this is the deployment that gave the answer or was tried last."""
    response: dict[str, Any]
    """This is the answer. A looper gives an OpenAI chat completion, and `execute` gives the provider's reply
    as it came."""
    error: dict[str, Any]
    """With `execute`, this is the provider's own reply when it turned the request down."""
    calls: Required[list[CallReport]]
    """These are the calls that were sent. With `execute`, only the last 64 are listed."""
    usage: Usage
    """This is the sum of the tokens of the calls that reported them."""
    cost: float
    """This says what the whole job cost. It is absent if a model has no price, currencies differ, or a call
    reported no usage."""
    metered_cost: float
    """When some calls reported no usage, this says what the others cost. The true cost is at least this."""
    currency: str
    """This is the currency of the cost."""
    unmetered_calls: int
    """This says how many calls may have been billed and reported no usage, such as cancelled ones."""
    trace: dict[str, Any]
    """This says what the looper did, with the models' intermediate answers unless the route switches that
    off."""
    time: float
    """This says when the job ended, in epoch seconds."""
    route: str
    """This is the route that the request took."""
    policy_version: str
    """This is the version of the policy under which the job ran."""
    source: dict[str, Any]
    """This is the place of the job's record in Kafka, which recovery reads."""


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
