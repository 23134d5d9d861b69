"""A dry run: the lines go through the engine on a simulated clock, so they meet the policy's limits and spill over."""

import heapq
import time
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass, field

from selector import Completion, Decision, Engine, InvalidEvent, Policy, Request
from selector.model.decision import Refusal
from selector.model.events import REQUESTS
from selector.model.jobs import JobOutput, NeedsJob
from selector.model.parsing import parse_event
from selector.pipeline.execution import plain_request
from selector.pipeline.queueing import must_wait
from selector.pipeline.signal_jobs import SignalsWanted, compute_signals
from streams.tools.batch.answers import Spend, Tally, count_of, of_bad_line
from streams.tools.batch.lines import BadLine, Line, RequestOptions, request_bytes
from streams.tools.batch.plan import Plan
from streams.tools.batch.progress import duration, failure_lines
from streams.tools.batch.settings import SOME_FAILED, BatchSettings
from streams.tools.batch.state import read_state, state_path

REPLY_TOKENS = 512
FIRST_TOKEN_S = 1.0
TOKENS_PER_S = 50


@dataclass
class ModelUse:
    lines: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: Spend = field(default_factory=Spend)


class Estimate:
    """Owns an engine, its clock and the calls that it has under way."""

    def __init__(self, policy: Policy, options: RequestOptions, window: int, now_s: float) -> None:
        self._engine, self._options, self._window = Engine(policy), options, window
        self._started_s = self._now_s = self._last_end_s = now_s
        self._calls: list[tuple[float, str, int, int]] = []  # a heap: the end, the id and the tokens
        self.by_model: defaultdict[str, ModelUse] = defaultdict(ModelUse)
        self.likely, self.most, self.refused = Spend(), Spend(), Tally()
        self.counts: Counter[str] = Counter()

    @property
    def seconds(self) -> float:
        return self._last_end_s - self._started_s

    def add(self, line: Line) -> None:
        try:
            given = parse_event(request_bytes(line, f"line-{line.number}", self._options), REQUESTS, Request)
            request = plain_request(given, self._engine.policy)
        except InvalidEvent as fault:
            return self.refused.fail(fault.cause, str(fault), line.number, line.custom_id)
        except Refusal as refusal:
            return self.refused.fail(refusal.reason, str(refusal), line.number, line.custom_id)
        if len(self._calls) >= self._window:
            self._advance(self._calls[0][0])
        decision = self._decide(request)
        if "lease" in decision:
            self._call(line, request, decision)
        elif decision["status"] == "running":
            self.counts["looper"] += 1
            self.likely.add(None, None)
            self.most.add(None, None)
        elif decision["status"] != "selected":
            self.refused.fail(decision["reason"], decision["message"], line.number, line.custom_id)

    def _decide(self, request: Request) -> Decision:
        deadline_s, found = self._now_s + self._options.deadline_s, self._signals_of(request)
        while must_wait(
            decision := self._engine.decide(request, self._now_s, job_output=found, queue="batch")
        ):
            self.counts["waits"] += 1
            free_s = self._now_s + max(1, decision["retry_after_ms"]) / 1000
            self._advance(min(free_s, self._calls[0][0]) if self._calls else free_s)
            if self._now_s > deadline_s:
                message = "There would be no capacity before the deadline."
                return self._engine.refuse(
                    request.request_id, self._now_s, "expired", "deadline_exceeded", message
                )
        return decision

    def _signals_of(self, request: Request) -> JobOutput | None:
        """What a job would compute for the rules and the guards."""
        if (policy := self._engine.policy).computes_signals:
            try:
                self._engine.decide(request.model_copy(update={"preview": True}), self._now_s, can_wait=True)
            except NeedsJob as needed:
                wanted = SignalsWanted(request, needed.recipe, needed.kinds, needed.guard_kinds)
                return compute_signals(policy, [wanted])[0]
        return None

    def _advance(self, now_s: float) -> None:
        while self._calls and self._calls[0][0] <= now_s:
            end_s, request_id, tokens_in, tokens_out = heapq.heappop(self._calls)
            # It has no latency, or the algorithms would take an assumption for a measurement.
            ended = Completion(request_id=request_id, input_tokens=tokens_in, output_tokens=tokens_out)
            self._engine.observe(ended, end_s)
        self._now_s = now_s

    def _call(self, line: Line, request: Request, decision: Decision) -> None:
        tokens_in, replies = decision["lease"]["input_tokens"], request.n or 1
        budget = (
            0 if line.api == "embeddings" else decision.get("max_output_tokens", request.max_output_tokens)
        )
        reply_tokens = REPLY_TOKENS if budget is None else min(budget, REPLY_TOKENS)
        self.counts["own_limit" if reply_tokens == budget else "assumed_length"] += 1
        end_s = self._now_s + FIRST_TOKEN_S + reply_tokens / TOKENS_PER_S
        heapq.heappush(self._calls, (end_s, request.request_id, tokens_in, replies * reply_tokens))
        self._last_end_s = max(self._last_end_s, end_s)

        price, use = self._engine.policy.models[decision["model"]].price, self.by_model[decision["model"]]
        use.lines += 1
        use.input_tokens += tokens_in
        use.output_tokens += replies * reply_tokens
        cost = price.cost(max(1, tokens_in), replies * reply_tokens)
        use.cost.add(cost, price.currency)
        self.likely.add(cost, price.currency)
        most_in = (
            decision["estimated_input_tokens"]["most"] if "estimated_input_tokens" in decision else tokens_in
        )
        self.most.add(
            None if budget is None else price.cost(max(1, most_in), replies * budget), price.currency
        )
        self.counts["degraded"] += decision["degraded"]


def dry_run_report(settings: BatchSettings) -> tuple[list[str], int]:
    """Its lines, and the exit status. It changes no file."""
    estimate = Estimate(settings.read_policy(), settings.request, settings.window, time.time())
    output = settings.checked_output()
    state = read_state(state_path(output)) if output else None
    sent = state.sent if state else {}
    with closing(Plan(settings.source, output, sent, settings.retry, settings.redo_changed)) as plan:
        under_way = {each.custom_id for each in plan.sent.values()}
        for line in plan.lines():
            if isinstance(line, BadLine):
                estimate.refused.add(of_bad_line(line))
            elif line and line.custom_id not in under_way:
                estimate.add(line)
    return [
        plan.describe(),
        *_report(estimate, settings.window),
    ], SOME_FAILED if estimate.refused.failed else 0


def _report(estimate: Estimate, window: int) -> list[str]:
    counts, refused = estimate.counts, estimate.refused
    lines = [
        f"  {name}: {count_of(use.lines)}, about {use.input_tokens:,} tokens in,"
        f" {use.output_tokens:,} out, {use.cost}"
        for name, use in sorted(estimate.by_model.items())
    ]
    if refused.failed:
        lines += [f"{count_of(refused.failed)} would fail:", *failure_lines(refused)]
    if not (estimate.by_model or counts["looper"]):
        return [*lines, "No call would be made."]
    most = (
        ""
        if estimate.most.unknown_lines
        else f" With the longest replies that the lines allow and a high estimate of input: {estimate.most}."
    )
    lines.append(f"Likely cost: {estimate.likely}.{most}")
    lines.append("Input tokens are estimated. A server may count far more, so the real cost can be higher.")
    if counts["looper"]:
        lines.append(
            f"Likely time: unknown. The calls of a looper cannot be foreseen, for {count_of(counts['looper'])}."
        )
    else:
        cause = (
            "Lines wait for the policy's limits" if counts["waits"] else "No limit of the policy is reached"
        )
        lines.append(f"Likely time: {duration(estimate.seconds)}. {cause}, with up to {window:,} under way.")
    if counts["degraded"]:
        lines.append(
            f"The model of {count_of(counts['degraded'])} is a fallback choice, and a real run may differ."
        )
    if not counts["own_limit"]:
        replies = f"of {REPLY_TOKENS} tokens"
    elif counts["assumed_length"]:
        replies = f"of {REPLY_TOKENS} tokens, or a line's own limit if that is lower"
    else:
        replies = "as long as each line allows"
    return [
        *lines,
        f"This assumes replies {replies}, calls of"
        f" {FIRST_TOKEN_S:.0f} s plus 1 s for each {TOKENS_PER_S} tokens,",
        "no failure, no cached prompt, no other traffic and unspent budgets. Nothing was called.",
    ]
