"""Predicts one deployment's TTFT for one request, and the risk that it misses a target."""

from math import exp, inf, log
from typing import NamedTuple

from selector.algorithms.adaptive.incidents import IncidentDetector
from selector.algorithms.adaptive.prefill import STEP_S, Prefill, prefill_work
from selector.algorithms.adaptive.slots import SlotBelief
from selector.algorithms.adaptive.speed import Recent, Speed, prompt_size
from selector.model.events import Completion

_LEAST_TTFT_S = 0.001
_GUESSED_HOLD_S = 5.0
_GUESSED_DUE_S = 30.0
_UNMEASURED_RISK = 0.05
_WELL_KNOWN_CALLS = 20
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
    work: float
    backlog: float


class Forecast:
    """Owns what has been learnt of one deployment. `lost` counts only calls whose leases are still open."""

    def __init__(self) -> None:
        self.speed = Speed()
        self.prefill = Prefill()  # where it explains the TTFTs, it predicts in place of `speed`
        self.slots = SlotBelief()
        self.incidents = IncidentDetector()
        self.hold_s: float | None = None
        self.log_tpot_ms: float | None = None
        # Seconds from first token to report: for each token of budget, and whole for calls without one.
        self._writing = {True: Recent(64), False: Recent(64)}
        self._errors = self._error_s = 0.0
        self._refuses = 0.0
        self.sent_s = -inf
        self.lost = 0
        self.batch_tokens = 0  # the prompts of the calls that are still expected to end
        # The last call went better than expected, which is worth following up at once.
        self.promising = False

    def ahead(self, inflight: int) -> int:
        """Calls that hung keep their leases long after the deployment has recovered, and hold no slot."""
        return inflight - self.lost if inflight > self.lost else 0

    def predict(
        self, size: float, work: float, ahead: int, target_s: float, now_s: float
    ) -> tuple[float | None, float]:
        """The TTFT in seconds, None before any sample, and the probability of a failure or a miss."""
        speed, slots = self.speed, self.slots
        if (prefill := self.prefill).explains:
            base_s = prefill.ttft_s(work, prefill.backlog(now_s))
            safe = 1 - prefill.tail(base_s, target_s)
        elif speed.samples:
            base_s = speed.base_s(size)
            safe = 1 - speed.tail(log(target_s / base_s))
        else:
            base_s, safe = target_s / 4, 1 - _UNMEASURED_RISK
        wait_s = 0.0
        if ahead >= slots.surely:
            slack_s = 0.0 if self._refuses > 0.5 else target_s - base_s
            wait_s, risk = slots.queueing(ahead, self.hold_s or _GUESSED_HOLD_S, slack_s)
            safe *= 1 - risk
        if self._errors:
            safe *= 1 - self._error_rate(now_s)
        if self.incidents.is_suspected:
            safe *= 1 - self.incidents.risk(now_s)
        return base_s + wait_s if speed.samples else None, 1 - safe

    def failure_risk(self, now_s: float) -> float:
        """The probability that a call goes wrong whatever its size and the queue."""
        risk = self._error_rate(now_s) if self._errors else 0.0
        return risk + (1 - risk) * self.incidents.risk(now_s) if self.incidents.is_suspected else risk

    def is_in_trouble(self, now_s: float) -> bool:
        """It has lately failed, or is far slower than a speed that is well known."""
        if self._errors and self._error_rate(now_s) > _ERROR_STEP / 2:
            return True
        return self.speed.samples >= _WELL_KNOWN_CALLS and self.incidents.risk(now_s) > 0.3

    def tpot_risk(self, target_ms: float) -> float:
        if self.log_tpot_ms is None:
            return 0.0
        return 1 / (1 + exp(min(50.0, max(-50.0, 15 * (log(target_ms) - self.log_tpot_ms)))))

    def begin(
        self, key: str, ahead: int, input_tokens: int, cached_tokens: int, output_budget: int, now_s: float
    ) -> tuple[SentCall, float]:
        """The call, and the time at which it will be overdue."""
        self.sent_s, self.promising = now_s, False
        backlog = self.prefill.backlog(now_s)
        call = self.describe(ahead, input_tokens, cached_tokens, output_budget, now_s, backlog)
        self.prefill.add(key, call.work, now_s)
        writing = self._writing[output_budget > 0]
        if not self.knows_writing(output_budget):
            return call, now_s + _GUESSED_DUE_S
        return call, now_s + call.slow_s + 1.1 * writing.quantile(0.92) * (output_budget or 1)

    def knows_writing(self, output_budget: int) -> bool:
        return len(self._writing[output_budget > 0].sorted) >= 3

    def describe(
        self,
        ahead: int,
        input_tokens: int,
        cached_tokens: int,
        output_budget: int,
        sent_s: float,
        backlog: float,
    ) -> SentCall:
        size, work = prompt_size(input_tokens - cached_tokens), prefill_work(input_tokens, cached_tokens)
        base_s = self.base_s(size, work, backlog) if self.speed.samples else 1.0
        slow_s, queue_risk = max(2.5 * base_s, base_s + 1.0), 0.0
        if ahead >= self.slots.surely:
            _, queue_risk = self.slots.queueing(ahead, self.hold_s or _GUESSED_HOLD_S, slow_s - base_s)
        prefill = self.prefill
        tail = prefill.tail(base_s, slow_s) if prefill.explains else self.speed.tail(log(slow_s / base_s))
        return SentCall(sent_s, ahead, size, output_budget, slow_s, queue_risk + tail, work, backlog)

    def base_s(self, size: float, work: float, backlog: float) -> float:
        """The TTFT of a call that finds a free slot."""
        return self.prefill.ttft_s(work, backlog) if self.prefill.explains else self.speed.base_s(size)

    def surprise(self, key: str, call: SentCall, kind: str) -> None:
        self.incidents.note(
            call.sent_s, key, True, _STRAY[kind] + (0.0 if kind == "error" else call.slow_anyway)
        )

    def failed(self, key: str, call: SentCall, refused: bool, at_s: float) -> None:
        noise = self.incidents.probability(at_s)
        self._errors = self._error_rate(at_s) * (1 - _ERROR_STEP) + _ERROR_STEP
        self._error_s = max(at_s, self._error_s)
        self.surprise(key, call, "error")
        self.prefill.withdraw(key)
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
        base_s = self.base_s(call.size, call.work, call.backlog) if self.speed.samples else ttft_s
        if call.sent_s >= self.sent_s and (ttft_s < base_s / 2 or (doubt > 0.02 and not was_slow)):
            self.promising = True
        self._learn_timing(call, ttft_s, base_s, writing_s, doubt, at_s)
        self.prefill.began(key, min(at_s, call.sent_s + ttft_s))

    def _learn_timing(
        self, call: SentCall, ttft_s: float, base_s: float, writing_s: float, doubt: float, at_s: float
    ) -> None:
        speed, held_s = self.speed, min(base_s, ttft_s) + writing_s
        # Short calls are the first to be heard of, so the guess gives way to them only gradually.
        before_s = self.hold_s or max(held_s, _GUESSED_HOLD_S)
        self.hold_s = before_s + max(0.03, 1 / (speed.samples + 3)) * (held_s - before_s)
        unqueued, prefill = 1.0, self.prefill
        # Far below any likely limit an ordinary call says nothing about it, so the update is skipped.
        if speed.samples and (call.ahead + 1 >= self.slots.surely or ttft_s > 2 * base_s):
            errors = prefill.errors if prefill.explains else speed
            step_s = STEP_S if prefill.explains else 0.0
            noise = min(0.9, 0.02 + errors.tail(3 * errors.spread) + doubt / 2)
            unqueued = self.slots.learn_wait(
                call.ahead, ttft_s + step_s, base_s + step_s, errors.spread, self.hold_s, noise, at_s
            )
            if unqueued < 0.2:
                self._refuses *= 0.6  # it made the call wait, and did not turn it away
        explained = prefill.explains
        prefill.learn(call.work, call.backlog, ttft_s, unqueued)
        has_jumped = speed.learn(ttft_s, call.size, unqueued)
        if not explained and (has_jumped or prefill.explains):
            self.slots.reset()
