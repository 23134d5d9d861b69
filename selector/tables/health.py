"""One deployment's health: throttling, failures and silence, each kept apart from the others."""

from dataclasses import dataclass, field
from math import inf

from selector.model.failures import FAILURES, THROTTLES, Status
from selector.tables.reliability import Reliability

MAX_COOLDOWN_S = 3600.0
FAILURES_TO_TRIP = 3
UNANSWERED_TO_SUSPECT = 3
# (first, longest) wait in seconds. Each repeat doubles it.
_BACKOFF_S = {
    "rate_limited": (5.0, 300.0),
    "quota_exhausted": (60.0, MAX_COOLDOWN_S),
    "failure": (10.0, 300.0),
}
_ERROR_RATE_STEP = 0.1
_ERROR_RATE_HALF_LIFE_S = 30.0


@dataclass(slots=True)
class Cooldown:
    cause: str = ""
    until_s: float = 0.0
    repeats: int = 0  # cooldowns since the last success; above 0 after `until_s` means half-open

    def extend(self, cause: str, until_s: float) -> None:
        if until_s > self.until_s:
            self.cause, self.until_s = cause, until_s


def _doubled(first_s: float, longest_s: float, repeats: int) -> float:
    return min(longest_s, first_s * 2.0 ** min(repeats - 1, 20))


@dataclass(slots=True)
class Health:
    """Owns one deployment's cooldowns. A cooldown is never shortened, whatever order the reports come in."""

    throttle: Cooldown = field(default_factory=Cooldown)
    outage: Cooldown = field(default_factory=Cooldown)
    reliability: Reliability = field(default_factory=Reliability)
    outcomes: dict[str, int] = field(default_factory=dict)
    failures: int = 0  # in a row
    succeeded_s: float = 0.0
    probed_s: float = -inf
    # Calls sent since anything last came back. A deployment that hangs reports no error.
    unanswered: int = 0
    # The earliest few times from which their silence counts, and the last of those once there are enough.
    _awaited_from_s: list[float] = field(default_factory=list)
    unanswered_since_s: float = inf
    silent_probes: int = 0
    picked_s: float = 0.0
    longest_call_s: float = 0.0
    usual_call_s: float = 0.0  # 0 until a call has succeeded
    token_s: float | None = None  # how long one token of output takes
    _error_rate: float = 0.0
    _error_s: float = 0.0
    _throttled_s: float = -inf
    _hinted_until_s: float = -inf

    def pick(self, now_s: float, extra_s: float, silence_limit_s: float) -> None:
        """`extra_s` is how much longer than the silence limit this call may need."""
        self.picked_s = now_s
        self.unanswered += 1
        if now_s + extra_s < self.unanswered_since_s:
            awaited = self._awaited_from_s
            awaited.append(now_s + extra_s)
            if len(awaited) >= UNANSWERED_TO_SUSPECT:
                awaited.sort()
                del awaited[UNANSWERED_TO_SUSPECT:]
                self.unanswered_since_s = awaited[-1]
        elif now_s >= self.unanswered_since_s + silence_limit_s:
            self.silent_probes += 1
        if (self.throttle.repeats or self.outage.repeats) and self.is_half_open(now_s):
            self.probed_s = now_s + extra_s

    def report(self, status: Status, at_s: float, hint_s: float | None) -> None:
        """Cooldowns count from `at_s`, the event's own time. `hint_s` is the provider's Retry-After."""
        self.outcomes[status] = self.outcomes.get(status, 0) + 1
        if self.unanswered or self.probed_s != -inf:
            self.end_call(status != "cancelled")
        if status == "ok":
            self._succeed(at_s)
        elif status in THROTTLES:
            self._throttle(status, at_s, hint_s)
        elif status in FAILURES:
            self._fail(status, at_s, hint_s)

    def end_call(self, answered: bool) -> None:
        """A call that was cancelled or never made says nothing either way: it only stops counting as unanswered."""
        self.probed_s = -inf
        self.unanswered = 0 if answered else max(0, self.unanswered - 1)
        if self.unanswered < UNANSWERED_TO_SUSPECT:
            self.unanswered_since_s, self.silent_probes = inf, 0
            del self._awaited_from_s[self.unanswered :]

    def _succeed(self, at_s: float) -> None:
        if at_s > self.succeeded_s:
            self.succeeded_s = at_s
        self._error_rate *= 1 - _ERROR_RATE_STEP
        if at_s >= self._error_s:
            self.failures = 0
        # A success inside a cooldown is a call from before it, and shortens nothing.
        if at_s >= self.throttle.until_s and at_s >= self.outage.until_s:
            if self.outage.repeats:
                self.reliability.recover()
            self.throttle.repeats = self.outage.repeats = 0

    def _throttle(self, status: str, at_s: float, hint_s: float | None) -> None:
        throttle = self.throttle
        # A burst of refusals inside one cooldown is one event, not many repeats.
        if at_s >= throttle.until_s or not throttle.repeats:
            throttle.repeats += 1
        self._throttled_s = max(self._throttled_s, at_s)
        if hint_s is not None:
            self._hinted_until_s = max(self._hinted_until_s, at_s + min(hint_s, MAX_COOLDOWN_S))
        first_s, longest_s = _BACKOFF_S[status]
        if hint_s is None:
            wait_s = _doubled(first_s, longest_s, throttle.repeats)
        else:
            # The hint is followed exactly until it has proved wrong several times over.
            wait_s = max(hint_s, _doubled(0.5, longest_s, throttle.repeats) if throttle.repeats > 1 else 0.0)
        throttle.extend(status, at_s + min(wait_s, MAX_COOLDOWN_S))

    def _fail(self, status: str, at_s: float, hint_s: float | None) -> None:
        self._error_rate = self.error_rate(at_s) * (1 - _ERROR_RATE_STEP) + _ERROR_RATE_STEP
        self._error_s = max(self._error_s, at_s)
        if at_s >= self.succeeded_s:
            self.failures += 1
        outage = self.outage
        if at_s >= outage.until_s and (self.failures >= FAILURES_TO_TRIP or outage.repeats):
            outage.repeats += 1
            outage.extend(status, at_s + _doubled(*_BACKOFF_S["failure"], outage.repeats))
        if hint_s:
            outage.repeats = outage.repeats or 1
            outage.extend(status, at_s + min(hint_s, MAX_COOLDOWN_S))

    def error_rate(self, now_s: float) -> float:
        """The recent share of calls that failed. It fades, so that a deployment that lost its traffic is tried again."""
        fade: float = 0.5 ** (max(0.0, now_s - self._error_s) / _ERROR_RATE_HALF_LIFE_S)
        return self._error_rate * fade

    def has_freed_slot(self) -> bool:
        """A call has ended well since the last 429, and no wait that the provider asked for is still running.

        If that 429 meant only that all slots were taken, there is now room.
        """
        return self.succeeded_s > max(self._throttled_s, self._hinted_until_s) and self._throttled_s > -inf

    def is_half_open(self, now_s: float) -> bool:
        tripped = self.throttle.repeats or self.outage.repeats
        return bool(tripped) and now_s >= self.throttle.until_s and now_s >= self.outage.until_s

    def blocks(self, now_s: float, silence_limit_s: float) -> dict[str, float]:
        """Each reason to avoid the deployment now, with the time at which it ends."""
        blocks = {c.cause: c.until_s for c in (self.throttle, self.outage) if c.until_s > now_s}
        if self.is_half_open(now_s) and now_s < self.probed_s + silence_limit_s:
            blocks["half_open"] = self.probed_s + silence_limit_s
        if now_s >= self.unanswered_since_s + silence_limit_s:
            retry_s = self.picked_s + _doubled(
                silence_limit_s, max(silence_limit_s, 300.0), self.silent_probes + 1
            )
            if now_s < retry_s:
                blocks["silent"] = retry_s
        return blocks
