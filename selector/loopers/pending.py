"""A call that may be sent: its id, its body, and what is reported about it."""

from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

from pydantic_core import to_json

from selector.loopers.base import ChatCall, Verification
from selector.loopers.reply import Reply
from selector.loopers.result import CallReport, usage_of
from selector.model.events import Completion, Request, Started
from selector.model.failures import report_fields
from selector.model.prompt_size import part_sizes
from selector.model.size import Size, total

_LONGEST_ID = 256


def call_id(job_id: str, number: int) -> str:
    if len(job_id) > _LONGEST_ID - 6:
        job_id = f"{job_id[:200]}~{blake2b(job_id.encode(), digest_size=16).hexdigest()}"
    return f"{job_id}.{number}"


def size_of(call: ChatCall, request: Request) -> Size:
    tools = request.tools if call.offers_tools else None
    sent = Request.model_construct(
        request_id="", messages=call.messages, tools=tools, response_format=call.response_format
    )
    return total(part_sizes(sent).values())


def body_of(call: ChatCall, request: Request, send_model: str, budget: int | None) -> dict[str, Any]:
    choice = call.member.choice
    name = choice.get("provider_model_id") if send_model == "provider_model_id" else None
    tools = request.tools if call.offers_tools else None
    body = {
        "model": choice.get("lora_name") or name or call.member.name,
        "messages": call.messages,
        "temperature": call.temperature,
        "max_completion_tokens": budget,
        "reasoning_effort": choice.get("reasoning_effort"),
        "response_format": call.response_format,
        "tools": tools or None,
        "tool_choice": request.tool_choice if tools else None,
        "logprobs": call.top_logprobs is not None or None,
        "top_logprobs": call.top_logprobs or None,
    }
    return {key: value for key, value in body.items() if value is not None}


@dataclass(frozen=True, slots=True, eq=False)
class PendingCall:
    id: str
    position: int  # in its round
    call: ChatCall | Verification
    body: dict[str, Any] = field(repr=False)
    input_tokens: int = 0
    output_tokens: int = 0  # the most that it may write
    payer: dict[str, Any] = field(default_factory=dict)  # the fields of its reports that say whom to charge

    @property
    def reserved_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def reserved_cost(self) -> float:
        if not isinstance(self.call, ChatCall):
            return 0.0
        return self.call.member.candidate.model.price.cost(self.input_tokens, self.output_tokens) or 0.0

    def step_key(self, round_number: int) -> str:
        """The same for this call in any run of its job. The deployment and the output budget may differ between runs."""
        sent = {
            key: value for key, value in self.body.items() if key not in ("model", "max_completion_tokens")
        }
        model = self.call.member.name if isinstance(self.call, ChatCall) else None
        return blake2b(to_json([round_number, self.position, model, sent]), digest_size=16).hexdigest()

    def started(self) -> Started:
        budget = self.body.get("max_completion_tokens")
        return Started(**self._target(), input_tokens=self.input_tokens, max_output_tokens=budget)

    def completion(self, reply: Reply, headers: dict[str, Any]) -> Completion:
        usage = reply.usage
        return Completion(
            **self._target(),
            **report_fields(reply.status, reply.http_status),
            duration_ms=reply.duration_ms,
            input_tokens=usage.prompt_tokens if usage else None,
            output_tokens=usage.completion_tokens if usage else None,
            cached_tokens=usage.cached_tokens if usage else None,
            cache_write_tokens=usage.cache_write_tokens if usage else None,
            headers=headers or None,
        )

    def _target(self) -> dict[str, Any]:
        assert isinstance(self.call, ChatCall), "a verifier is no deployment, and takes no lease"
        member = self.call.member
        keys = {key: member.choice.get(key) for key in ("deployment", "reasoning_effort", "lora_name")}
        return {"request_id": self.id, "model": member.name, **keys, **self.payer}

    def report(self, reply: Reply) -> CallReport:
        report: CallReport = {"id": self.id, "role": self.call.role, "status": reply.status}
        if reply.problem and reply.problem != reply.status:
            report["problem"] = reply.problem
        if reply.http_status is not None:
            report["http_status"] = reply.http_status
        if reply.error_code is not None:
            report["error_code"] = reply.error_code
        if reply.duration_ms is not None:
            report["duration_ms"] = round(reply.duration_ms, 1)
        if isinstance(self.call, Verification):
            return report
        member = self.call.member
        report["model"] = member.name
        if "deployment" in member.choice:
            report["deployment"] = member.choice["deployment"]
        if usage := reply.usage:
            price, sizes = member.candidate.model.price, (usage.prompt_tokens, usage.completion_tokens)
            report["usage"] = usage_of(*sizes)
            if (
                cost := price.cost(*sizes, usage.cached_tokens or 0, usage.cache_write_tokens or 0)
            ) is not None:
                report["cost"], report["currency"] = cost, price.currency
        return report
