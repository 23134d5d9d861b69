"""Predicts one deployment's TTFT for one request, and the risk that it misses a target."""

from math import exp, inf, log
from typing import NamedTuple

from selector.algorithms.adaptive.incidents import IncidentDetector
from selector.algorithms.adaptive.prefill import PrefillQueue
from selector.algorithms.adaptive.slots import SlotBelief
from selector.algorithms.adaptive.speed import Recent, Speed, prompt_size
from selector.model.events import Completion

_LEAST_TTFT_S = 0.001
_GUESSED_HOLD_S = 5.0
_GUESSED_DUE_S = 30.0
_UNMEASURED_RISK = 0.05
_ERROR_STEP = 0.03
_ERROR_HALF_LIFE_S = 60.0
# How often each kind of surprise happens when all is well.
_STRAY = {"error": 0.01, "slow": 0.02, "overdue": 0.06}


class SentCall(NamedTuple):
    sent_s: float
    ahead: int  # calls in flight when it was sent
    size: float
    output_budget: int
    slow_s: float  # a TTFT above this is a surprise
    slow_anyway: float  # the probability of that, from its queue and the usual tail
    backlog_s: float  # of prompts that were sent before it and not yet read


class Forecast:
    """Owns what has been learnt of one deployment. `lost` counts only calls whose leases are still open."""

    def __init__(self) -> None:
        self.speed = Speed()
        self.slots = SlotBelief()
        self.prefill = PrefillQueue()
        self.incidents = IncidentDetector()
        self.hold_s: float | None = None
        self.log_tpot_ms: float | None = None
        # Seconds from first token to report: for each token of budget, and whole for calls without one.
        self._writing = {True: Recent(64), False: Recent(64)}
        self._errors = self._error_s = 0.0
        self._refuses = 0.0
        self.sent_s = -inf
        self.lost = 0
        # The last call went better than expected, which is worth following up at once.
        self.promising = False

    def ahead(self, inflight: int) -> int:
        """Calls that hung keep their leases long after the deployment has recovered, and hold no slot."""
        return inflight - self.lost if inflight > self.lost else 0

    def predict(self, size: float, ahead: int, target_s: float, now_s: float) -> tuple[float | None, float]:
        """The TTFT in seconds, None before any sample, and the probability of a failure or a miss."""
        speed, slots = self.speed, self.slots
        if speed.samples:
            base_s = speed.base_s(size)
            if (prefill := self.prefill).empty_at_s > now_s:
                base_s += prefill.share * (prefill.empty_at_s - now_s)
            safe = 1 - speed.tail(log(target_s / base_s))
        else:
            base_s, safe = target_s / 4, 1 - _UNMEASURED_RISK
        wait_s = 0.0
        if ahead >= slots.surely:
            slack_s = 0.0 if self._refuses > 0.5 else target_s - base_s
            wait_s, risk = slots.queueing(ahead, self.hold_s or _GUESSED_HOLD_S, slack_s)
            safe *= 1 - risk
        if self._errors or self.incidents.is_suspected:
            safe *= 1 - self.failure_risk(now_s)
        return base_s + wait_s if speed.samples else None, 1 - safe

    def failure_risk(self, now_s: float) -> float:
        """The probability that a call goes wrong whatever its size and the queue."""
        risk = self._error_rate(now_s) if self._errors else 0.0
        return risk + (1 - risk) * self.incidents.risk(now_s) if self.incidents.is_suspected else risk

    def tpot_risk(self, target_ms: float) -> float:
        if self.log_tpot_ms is None:
            return 0.0
        return 1 / (1 + exp(min(50.0, max(-50.0, 15 * (log(target_ms) - self.log_tpot_ms)))))

    def begin(
        self, key: str, ahead: int, input_tokens: int, output_budget: int, now_s: float
    ) -> tuple[SentCall, float]:
        """The call, and the time at which it will be overdue. `input_tokens` are those that no cache holds."""
        self.sent_s, self.promising = now_s, False
        call = self.describe(ahead, input_tokens, output_budget, now_s)
        if self.speed.slope:
            self.prefill.add(key, self.speed.prefill_s(call.size), now_s)
        writing = self._writing[output_budget > 0]
        if not self.knows_writing(output_budget):
            return call, now_s + _GUESSED_DUE_S
        return call, now_s + call.slow_s + 1.1 * writing.quantile(0.92) * (output_budget or 1)

    def knows_writing(self, output_budget: int) -> bool:
        return len(self._writing[output_budget > 0].sorted) >= 3

    def describe(self, ahead: int, input_tokens: int, output_budget: int, sent_s: float) -> SentCall:
        size, backlog_s = prompt_size(input_tokens), self.prefill.backlog_s(sent_s)
        base_s = self.speed.base_s(size) + self.prefill.share * backlog_s if self.speed.samples else 1.0
        slow_s, queue_risk = max(2.5 * base_s, base_s + 1.0), 0.0
        if ahead >= self.slots.surely:
            _, queue_risk = self.slots.queueing(ahead, self.hold_s or _GUESSED_HOLD_S, slow_s - base_s)
        tail = self.speed.tail(log(slow_s / base_s))
        return SentCall(sent_s, ahead, size, output_budget, slow_s, queue_risk + tail, backlog_s)

    def surprise(self, key: str, call: SentCall, kind: str) -> None:
        self.incidents.note(
            call.sent_s, key, True, _STRAY[kind] + (0.0 if kind == "error" else call.slow_anyway)
        )

    def failed(self, key: str, call: SentCall, refused: bool, at_s: float) -> None:
        noise = self.incidents.probability(at_s)
        self._errors = self._error_rate(at_s) * (1 - _ERROR_STEP) + _ERROR_STEP
        self._error_s = max(at_s, self._error_s)
        self.surprise(key, call, "error")
        self.prefill.withdraw(key, at_s)
        if refused:
            self._refuses += (1 - self._refuses) * 0.4
            self.slots.learn_refusal(call.ahead, noise, at_s)

    def _error_rate(self, now_s: float) -> float:
        fade: float = 0.5 ** (max(0.0, now_s - self._error_s) / _ERROR_HALF_LIFE_S)
        return self._errors * fade

    def succeeded(self, key: str, call: SentCall, event: Completion, at_s: float) -> None:
        ttft_ms, tpot_ms, total_ms = event.latencies_ms()
        doubt = self.incidents.probability(at_s)
        self._errors = self._errors * (1 - _ERROR_STEP) if self._errors > 1e-4 else 0.0
        if tpot_ms:
            self.log_tpot_ms = (
                log(tpot_ms) if self.log_tpot_ms is None else 0.8 * self.log_tpot_ms + 0.2 * log(tpot_ms)
            )
        ttft_s = max(_LEAST_TTFT_S, (ttft_ms or 0.0) / 1000)
        writing_s = max(0.0, max(at_s - call.sent_s, (total_ms or 0.0) / 1000) - ttft_s)
        self._writing[call.output_budget > 0].add(writing_s / (call.output_budget or 1))
        was_slow = ttft_s > call.slow_s
        if was_slow:
            self.surprise(key, call, "slow")
        else:
            self.incidents.note(call.sent_s, key, False, _STRAY["slow"] + call.slow_anyway)
        if ttft_ms is None:
            return
        base_s = self.speed.base_s(call.size) if self.speed.samples else ttft_s
        if call.sent_s >= self.sent_s and (ttft_s < base_s / 2 or (doubt > 0.02 and not was_slow)):
            self.promising = True
        self._learn_timing(call, ttft_s, base_s, writing_s, doubt, at_s)
        self.prefill.began(key, min(at_s, call.sent_s + ttft_s))
        if call.backlog_s:
            self.prefill.learn(call.backlog_s, base_s, ttft_s)

    def _learn_timing(
        self, call: SentCall, ttft_s: float, base_s: float, writing_s: float, doubt: float, at_s: float
    ) -> None:
        speed, held_s = self.speed, min(base_s, ttft_s) + writing_s
        # Short calls are the first to be heard of, so the guess gives way to them only gradually.
        before_s = self.hold_s or max(held_s, _GUESSED_HOLD_S)
        self.hold_s = before_s + max(0.03, 1 / (speed.samples + 3)) * (held_s - before_s)
        unqueued, own_s = 1.0, base_s
        base_s += self.prefill.share * call.backlog_s
        # Far below any likely limit an ordinary call says nothing about it, so the update is skipped.
        if speed.samples and (call.ahead + 1 >= self.slots.surely or ttft_s > 2 * base_s):
            noise = min(0.9, 0.02 + speed.tail(3 * speed.spread) + doubt / 2)
            unqueued = self.slots.learn_wait(
                call.ahead, ttft_s, base_s, speed.spread, self.hold_s, noise, at_s
            )
            if unqueued < 0.2:
                self._refuses *= 0.6  # it made the call wait, and did not turn it away
        # A call that mostly waited for others' prompts says little about the time for its own.
        if 2 * own_s >= base_s and speed.learn(ttft_s * own_s / base_s, call.size, unqueued):
            self.slots.reset()
