"""Drives one run: decides which calls may be sent and when a round is over, and accounts for each."""

from dataclasses import replace
from math import inf
from typing import Any, ClassVar, Protocol

from pydantic_core import to_json

from selector.loopers.base import (
    Answer,
    ChatCall,
    LooperFailure,
    LooperInput,
    Member,
    Round,
    Run,
    Verification,
)
from selector.loopers.conversation import with_allowed_tools
from selector.loopers.pending import PendingCall, body_of, call_id, size_of
from selector.loopers.reply import Reply
from selector.loopers.result import (
    MAX_RESULT_BYTES,
    CallReport,
    Result,
    add_totals,
    chat_completion,
    is_unmetered,
)
from selector.loopers.settings import LooperIntegration
from selector.model.specs import Price

# Held against the token cap for a call with no budget, to a model whose card gives no output limit.
_ASSUMED_OUTPUT_TOKENS = 16_384
_MAX_LISTED_UNSENT = 64


class Logic(Protocol):
    """A looper, or the `prompt` algorithm."""

    name: ClassVar[str]

    def run(self, inputs: LooperInput) -> Run: ...


def _affordable_output(price: Price, input_tokens: int, cost: float) -> float:
    rates = price.at(input_tokens)
    if (left := cost * 1e6 - input_tokens * (rates.prompt or 0.0)) < 0:
        return 0
    return left / rates.completion if rates.completion else inf


class Job:
    """For each `next_round`, send what is `due` and `record` its reply until nothing is due or in flight.

    Once `ending` is set, the calls in flight should be cancelled, and recorded with it as their problem.
    """

    def __init__(self, logic: Logic, inputs: LooperInput, integration: LooperIntegration) -> None:
        inputs = replace(inputs, request=with_allowed_tools(inputs))
        self.inputs, self.integration = inputs, integration
        self.paused: dict[str, Any] | None = None
        self.ending: str | None = None
        self._algorithm = logic.name
        self._run = logic.run(inputs)
        self._round: Round | None = None
        self._replies: dict[int, Reply] = {}
        self._waiting: list[int] = []  # positions in the round
        self._flying: set[PendingCall] = set()
        self._reports: dict[str, CallReport | None] = {}
        self._unsent: list[dict[str, str]] = []
        self._tokens = 0
        self._cost = 0.0
        self._outcome: Answer | LooperFailure | None = None

    def next_round(self) -> Round | None:
        """Hands the last round's replies to the looper. None once the run has ended."""
        try:
            if self._round is None:
                self._round = next(self._run)
            else:
                self._round = self._run.send([self._replies[n] for n in range(len(self._round.calls))])
        except StopIteration as stop:
            self._outcome = stop.value
            return None
        except LooperFailure as failure:
            self._outcome = failure
            return None
        self._replies, self._waiting = {}, list(range(len(self._round.calls)))
        if self.ending != "job_timeout":
            self.ending = None
        return self._round

    def due(self) -> list[PendingCall]:
        """The calls to send now. One that a limit forbids gets its reply here, without being sent."""
        assert self._round is not None
        calls, pending_calls = self._round.calls, []
        for position in list(self._waiting):
            if not self.ending and len(self._flying) >= (self._round.max_concurrent or len(calls)):
                break
            call = calls[position]
            if not self.ending and isinstance(call, ChatCall) and self._is_full(call.member):
                continue
            pending_call = self.ending or self._admit(position, call, len(self._waiting))
            self._waiting.remove(position)
            if isinstance(pending_call, str):
                self._refuse(position, call, pending_call)
                continue
            self._tokens += pending_call.reserved_tokens
            self._cost += pending_call.reserved_cost
            self._reports[pending_call.id] = None
            self._flying.add(pending_call)
            pending_calls.append(pending_call)
        # A refusal can end the round, and the calls that were passed over need their replies too.
        return pending_calls + self.due() if self.ending and self._waiting else pending_calls

    def record(self, pending_call: PendingCall, reply: Reply) -> None:
        call = pending_call.call
        if isinstance(call, ChatCall):
            calls = reply.tool_calls if "tools" in pending_call.body else []
            has_text = reply.content.strip() or (call.reasoning_suffices and reply.reasoning.strip())
            problem = reply.problem or (None if has_text or calls or reply.others.get("refusal") else "empty")
            reply = replace(reply, model=call.member.name, tool_calls=calls, problem=problem)
        self._flying.remove(pending_call)
        report = self._reports[pending_call.id] = pending_call.report(reply)
        if not is_unmetered(report):
            used = report["usage"]["total_tokens"] if "usage" in report else 0
            self._tokens += used - pending_call.reserved_tokens
            self._cost += report.get("cost", 0.0) - pending_call.reserved_cost
        self._settle(pending_call.position, reply)

    def time_out(self, whole_job: bool) -> None:
        """After the job's time, the looper still gets to fall back on an answer that it already has."""
        self.ending = "job_timeout" if whole_job else self.ending or "round_timeout"

    def _is_full(self, member: Member) -> bool:
        """Counts this job's calls alone."""
        busy = [
            pending_call.call.member.deployment_key
            for pending_call in self._flying
            if isinstance(pending_call.call, ChatCall)
        ]
        return 0 < (member.max_inflight or 0) <= busy.count(member.deployment_key)

    def _admit(self, position: int, call: ChatCall | Verification, calls_left: int) -> PendingCall | str:
        if len(self._reports) >= self.integration.max_calls:
            return "call_limit"
        name = call_id(self.inputs.job_id, len(self._reports) + 1)
        if isinstance(call, Verification):
            return PendingCall(name, position, call, call.body)
        model, request = call.member.candidate.model, self.inputs.request
        least, size, _ = size_of(call, request)
        rules = self.inputs.rules
        ceiling = min(filter(None, (model.output_tokens, rules.budget_limit)), default=None)
        budget = call.max_tokens and min(call.max_tokens, ceiling or call.max_tokens)
        if not model.holds(least, budget or 1):
            return "context_window"
        left = self.integration.max_total_tokens - self._tokens
        output = budget or ceiling or _ASSUMED_OUTPUT_TOKENS
        if (window := model.context_tokens or model.min_context_tokens) and not budget:
            # If the likely size leaves no room, the call can succeed only by being smaller than that.
            output = min(output, max(1, window - (size if size < window else least)))
        if not budget and (share := left // calls_left - size) < output:
            budget = output = share
        if output < 1 or size + output > left:
            return "token_limit"
        if (max_cost := self.inputs.max_cost) is not None:
            affordable = _affordable_output(
                model.price, size, (max_cost - self._cost) / (1 if budget else calls_left)
            )
            if affordable < (output if budget else 1):
                return "tenant_budget"
            if affordable < output:
                budget = output = int(affordable)
        body = body_of(call, request, self.integration.send_model, output if rules.budget_limit else budget)
        # If the caller's budget is blocked it was removed earlier. The one in the body enforces our own limits.
        for key in set(rules.blocked_params) - {"max_completion_tokens"}:
            body.pop(key, None)
        payer = {"tenant": request.tenant, "route": self.inputs.route, "parent_id": request.request_id}
        return PendingCall(name, position, call, body, size, output, payer)

    def _refuse(self, position: int, call: ChatCall | Verification, problem: str) -> None:
        model = call.member.name if isinstance(call, ChatCall) else ""
        if problem != "not_needed" and len(self._unsent) < _MAX_LISTED_UNSENT:
            self._unsent.append({"role": call.role, "problem": problem} | ({"model": model} if model else {}))
        self._settle(position, Reply("cancelled", problem, model))

    def _settle(self, position: int, reply: Reply) -> None:
        assert self._round is not None
        self._replies[position] = reply
        usable = sum(reply.is_usable for reply in self._replies.values())
        if (reply.has_failed and self._round.stop_on_error) or usable == (self._round.enough or -1):
            self.ending = self.ending or "not_needed"

    def result(self) -> Result:
        outcome = self._outcome
        assert outcome is not None, "the run has not ended"
        result = self._result_of(outcome)
        if isinstance(outcome, Answer) and len(to_json(result)) > MAX_RESULT_BYTES:
            outcome = replace(outcome, intermediate={}, trace=outcome.trace | {"intermediate_dropped": True})
            result = self._result_of(outcome)
        if len(to_json(result)) > MAX_RESULT_BYTES:
            outcome = LooperFailure(
                "result_too_large", f"The answer does not fit in {MAX_RESULT_BYTES:,} bytes."
            )
            result = self._result_of(outcome)
        elif isinstance(outcome, Answer) and len(to_json(outcome.paused)) > MAX_RESULT_BYTES:
            outcome = LooperFailure(
                "state_too_large", f"The paused run does not fit in {MAX_RESULT_BYTES:,} bytes."
            )
            result = self._result_of(outcome)
        self.paused = outcome.paused if isinstance(outcome, Answer) else None
        return result

    def _result_of(self, outcome: Answer | LooperFailure) -> Result:
        result: Result = {
            "type": "result",
            "version": 1,
            "request_id": self.inputs.request.request_id,
            "status": "ok" if isinstance(outcome, Answer) else "error",
            "reason": outcome.reason,
            "message": outcome.message if isinstance(outcome, Answer) else str(outcome),
            "algorithm": self._algorithm,
            "calls": [report for report in self._reports.values() if report],
            "trace": outcome.trace | ({"not_sent": self._unsent} if self._unsent else {}),
        }
        add_totals(result)
        if isinstance(outcome, Answer):
            result["degraded"] = outcome.degraded
            result["trace"] |= outcome.intermediate
            result["response"] = chat_completion(self.inputs.job_id, self.inputs.now_s, outcome.replies)
            if "usage" in result:
                result["response"]["usage"] = result["usage"]
        return result
