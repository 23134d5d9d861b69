"""How much of its rate limits a deployment has left: by our own count, and by its provider's."""

from dataclasses import dataclass, field
from itertools import takewhile
from math import inf

from selector.model.events import Completion
from selector.model.rate_headers import RateHeaders
from selector.model.specs import Deployment
from selector.tables.accounts import MINUTE_S, Account
from selector.tables.health import MAX_COOLDOWN_S
from selector.tables.leases import Lease

# These leave what a prompt reads from their cache out of their token limits.
_CACHE_READS_ARE_FREE = ("anthropic", "bedrock", "groq")
_CACHED_SHARE_STEP = 0.3


@dataclass(slots=True)
class SecondBucket:
    """The picks of one second. They stop counting 60 s after the last of them."""

    newest_s: float
    requests: int = 0
    tokens: int = 0


@dataclass(slots=True)
class Allowance:
    """What a provider said remains of one limit, less our picks since. It is forgotten at `refilled_s`."""

    remaining: float  # as of `reported_s`
    reported_s: float
    refilled_s: float
    refill_per_s: float = 0.0  # 0 if it all comes back at once, or if the rate is unknown

    def covers_at_s(self, demand: int) -> float:
        if (lacking := max(1, demand) - self.remaining) <= 0:
            return 0.0
        return min(
            self.refilled_s, self.reported_s + lacking / self.refill_per_s if self.refill_per_s else inf
        )


def _demand(kind: str, input_tokens: int, output_tokens: int) -> int:
    if kind == "requests":
        return 1
    return (kind != "output-tokens") * input_tokens + (kind != "input-tokens") * output_tokens


def counts_cache_reads(spec: Deployment) -> bool:
    if spec.tpm_counts_cache_reads is not None:
        return spec.tpm_counts_cache_reads
    provider = (spec.provider or "").lower()
    return not any(name in provider for name in _CACHE_READS_ARE_FREE)


def tokens_over(spec: Deployment, lease: Lease, event: Completion) -> tuple[int, int, float | None]:
    """How many more input and output tokens count than were reserved, and the share of the input that does not."""
    counted = total = event.input_tokens or lease.input_tokens
    uncounted_share = None
    if event.cached_tokens is not None and total and not counts_cache_reads(spec):
        if event.input_tokens and event.cached_tokens > total:
            # The caller passed on Anthropic's or Bedrock's own count, which leaves out the cache.
            counted += event.cache_write_tokens or 0
            total = counted + event.cached_tokens
        else:
            counted = max(0, total - event.cached_tokens)
        uncounted_share = 1 - counted / total
    output_over = 0 if event.output_tokens is None else event.output_tokens - lease.output_tokens
    return counted - lease.input_tokens, output_over, uncounted_share


@dataclass(slots=True)
class Headroom:
    """Owns one deployment's use in the last minute, and what its provider last said remains.

    `requests` and `tokens` are the sums over `minute`, whose buckets are keyed by their second, oldest first.
    """

    minute: dict[int, SecondBucket] = field(default_factory=dict)
    requests: int = 0
    tokens: int = 0
    reported: dict[str, Allowance] = field(default_factory=dict)
    # The recent share of input that was read from cache, where the provider does not count that.
    uncounted_share: float = 0.0

    def spend(self, input_tokens: int, output_tokens: int, now_s: float) -> None:
        if (second := self.minute.get(int(now_s))) is None:
            self._expire(now_s)
            second = self.minute[int(now_s)] = SecondBucket(now_s)
        if now_s > second.newest_s:
            second.newest_s = now_s
        second.requests += 1
        second.tokens += input_tokens + output_tokens
        self.requests += 1
        self.tokens += input_tokens + output_tokens
        if self.reported:
            for kind, allowance in self.reported.items():
                allowance.remaining -= _demand(kind, input_tokens, output_tokens)

    def correct(
        self, opened_s: float, input_over: int, output_over: int, uncounted_share: float | None
    ) -> None:
        """Apply what `tokens_over` found for the pick that was made at `opened_s`."""
        if uncounted_share is not None:
            step = _CACHED_SHARE_STEP if self.uncounted_share else 1.0
            self.uncounted_share += step * (uncounted_share - self.uncounted_share)
        if (second := self.minute.get(int(opened_s))) is not None:
            change = max(-second.tokens, input_over + output_over)
            second.tokens += change
            self.tokens += change
        for kind, allowance in self.reported.items():
            # A later report replaced the reservation already.
            if kind != "requests" and allowance.reported_s <= opened_s:
                allowance.remaining -= _demand(kind, input_over, output_over)

    def report(self, spec: Deployment, headers: RateHeaders, at_s: float) -> None:
        for kind, remaining, wait_s, refill_per_s in headers.remaining(
            {"requests": spec.rpm, "tokens": spec.tpm}
        ):
            if kind not in self.reported or self.reported[kind].reported_s <= at_s:
                self.reported[kind] = Allowance(
                    remaining, at_s, at_s + min(wait_s, MAX_COOLDOWN_S), refill_per_s
                )

    def blocks(
        self, spec: Deployment, account: Account | None, input_tokens: int, output_tokens: int, now_s: float
    ) -> dict[str, float]:
        """Each limit that this request would break, with the time at which it would not."""
        blocks = {}
        if account is not None:
            blocks = account.rate_blocks(spec.rpm, spec.tpm, input_tokens + output_tokens, now_s)
        elif spec.rpm or spec.tpm:
            self._expire(now_s)  # the clock never goes back, so this changes no later answer
            if spec.rpm and self.requests >= spec.rpm:
                blocks["rpm"] = self._freed_at_s("requests", self.requests + 1 - spec.rpm)
            if spec.tpm and (excess := self.tokens + input_tokens + output_tokens - spec.tpm) > 0:
                blocks["tpm"] = self._freed_at_s("tokens", excess)
        for kind, allowance in self.reported.items():
            if (free_s := allowance.covers_at_s(_demand(kind, input_tokens, output_tokens))) > now_s:
                name = "headroom_requests" if kind == "requests" else "headroom_tokens"
                blocks[name] = max(free_s, blocks.get(name, 0.0))
        return blocks

    def room(self, spec: Deployment, account: Account | None, now_s: float) -> tuple[float, float]:
        """How many more requests, and tokens, are sure to find `blocks` empty. Time can only add to that."""
        if account is not None:
            account.advance(now_s)
            requests = account.sure_room(account.requests, spec.rpm) if spec.rpm else inf
            tokens = account.sure_room(account.tokens, spec.tpm) if spec.tpm else inf
        else:
            if spec.rpm or spec.tpm:
                self._expire(now_s)
            requests = spec.rpm - self.requests if spec.rpm else inf
            tokens = spec.tpm - self.tokens if spec.tpm else inf
        for kind, allowance in self.reported.items():
            if allowance.refilled_s <= now_s:
                continue
            if kind == "requests":
                requests = min(requests, allowance.remaining)
            else:
                tokens = min(tokens, allowance.remaining - 1)  # even a request of no size needs one
        return requests, tokens

    def used_since(self, since_s: int) -> tuple[int, int]:
        """Requests and tokens."""
        recent = list(takewhile(lambda second: second.newest_s >= since_s, reversed(self.minute.values())))
        return sum(second.requests for second in recent), sum(second.tokens for second in recent)

    def _expire(self, now_s: float) -> None:
        minute = self.minute
        while minute and minute[oldest := next(iter(minute))].newest_s + MINUTE_S <= now_s:
            second = minute.pop(oldest)
            self.requests -= second.requests
            self.tokens -= second.tokens

    def _freed_at_s(self, unit: str, amount: int) -> float:
        """When this much of the last minute's use will have stopped counting."""
        for second in self.minute.values():
            amount -= getattr(second, unit)
            if amount <= 0:
                return second.newest_s + MINUTE_S
        return inf
