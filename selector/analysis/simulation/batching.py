"""A simulated model server with continuous batching, after the scheduler of vLLM V1.

Each step gives one token to every call that is decoding. The rest of the step's token budget goes to prompts, in the
order of arrival. Unlike vLLM, a call reserves all its memory when it is admitted, so none is ever preempted.
"""

import heapq
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, exp, floor, inf
from statistics import NormalDist
from typing import NamedTuple

from selector.algorithms.context import unit_hash
from selector.analysis.simulation.block_cache import BlockCache
from selector.analysis.simulation.scenario import Batching, Incident, Provider
from selector.analysis.simulation.servers import ERROR_S, Arrival, CallOutcome, failure_of, incidents_hitting

SCRAPE_INTERVAL_S = 0.05  # llm-d's default
_DEFAULT_SEQUENCES = 256
_NORMAL = NormalDist()


class Metrics(NamedTuple):
    """What vLLM publishes. Idle cached blocks do not count as used."""

    waiting: int = 0
    cache_usage: float = 0.0


@dataclass(slots=True, eq=False)
class _Call:
    number: int
    arrival: Arrival
    overhead_s: float
    deadline_s: float
    cached_tokens: int  # as expected on arrival, until the call is admitted
    computed_tokens: int
    first_token_s: float | None = None
    is_abandoned: bool = False

    @property
    def prompt_tokens(self) -> int:
        return max(1, self.arrival.input_tokens)

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.arrival.output_tokens

    @property
    def context_tokens(self) -> int:
        """The mean over its decode steps, so that steps take equally long while the batch stays the same."""
        return self.prompt_tokens + self.arrival.output_tokens // 2


class BatchingServer:
    """Owns one deployment's queue, batch and cache. A call's outcome is known only once `advance` has reached it."""

    def __init__(
        self,
        label: str,
        provider: Provider,
        settings: Batching,
        incidents: Sequence[Incident],
        timeout_s: float,
    ) -> None:
        self._label, self._provider, self._settings = label, provider, settings
        self._incidents, self._timeout_s = incidents, timeout_s
        self.cache = BlockCache(settings.cache_tokens, settings.cache_lifetime_seconds)
        self.scraped = Metrics()  # as of the last multiple of the scrape interval
        self._scrapes = 0
        self._waiting: deque[_Call] = deque()
        self._prefilling: deque[_Call] = deque()
        self._decoding: list[tuple[int, int, _Call]] = []  # a heap, by the step that ends the call
        self._by_deadline: deque[_Call] = deque()
        self._context_tokens = 0
        # Steps are counted, and the clock is moved to their end, when they begin.
        self._steps, self._clock_s, self._is_stepping = 0, 0.0, False
        self._ended: list[tuple[int, CallOutcome]] = []

    def submit(self, number: int, arrival: Arrival, name: str) -> None:
        """The server must have been advanced to the time of the arrival."""
        if failure := self._failure(arrival, name):
            self._ended.append((number, failure))
            return
        scatter = exp(self._provider.scatter * _NORMAL.inv_cdf(unit_hash(f"{name}:{self._label}")))
        cached = self._cached_tokens(arrival, arrival.at_s)
        overhead_s = scatter * self._settings.overhead_ms / 1000
        call = _Call(number, arrival, overhead_s, arrival.at_s + self._timeout_s, cached, cached)
        self._waiting.append(call)
        self._by_deadline.append(call)
        self._clock_s = max(self._clock_s, arrival.at_s)

    def advance(self, now_s: float) -> list[tuple[int, CallOutcome]]:
        """Run until `now_s`, and return the outcomes that have become known, by the numbers of their calls."""
        if now_s < inf and (scrapes := floor(now_s / SCRAPE_INTERVAL_S)) > self._scrapes:
            self._run(min(now_s, scrapes * SCRAPE_INTERVAL_S))
            usage = self.cache.pinned_tokens / self.cache.capacity_tokens
            self.scraped, self._scrapes = Metrics(len(self._waiting), usage), scrapes
        self._run(now_s)
        ended, self._ended = self._ended, []
        return ended

    def foresee(self, arrival: Arrival, name: str) -> CallOutcome:
        """An estimate from the true state: the wait for the prompts ahead or for room, and then the call's own."""
        if failure := self._failure(arrival, name):
            return failure
        factor, sequences, _ = self._conditions(arrival.at_s)
        ahead = [*self._prefilling, *self._waiting]
        ahead_ms = sum(self._prefill_ms(call.computed_tokens, call.prompt_tokens) for call in ahead)
        own_ms = self._prefill_ms(self._cached_tokens(arrival, arrival.at_s), max(1, arrival.input_tokens))
        tokens = arrival.input_tokens + arrival.output_tokens + sum(c.total_tokens for c in self._waiting)
        tokens_short = self.cache.tokens_short(arrival.prefixes, tokens)
        sequences_short, steps = len(self._decoding) + len(ahead) + 1 - sequences, 1
        for last_step, _, call in sorted(self._decoding):
            if tokens_short <= 0 and sequences_short <= 0:
                break
            tokens_short, sequences_short = tokens_short - call.total_tokens, sequences_short - 1
            steps = last_step - self._steps + 1
        work_s = factor * (ahead_ms + own_ms + steps * self._decode_ms()) / 1000
        ttft_s = max(0.0, self._clock_s - arrival.at_s) + work_s + self._settings.overhead_ms / 1000
        return CallOutcome("ok", arrival.at_s + ttft_s, ttft_s * 1000)

    def _failure(self, arrival: Arrival, name: str) -> CallOutcome | None:
        now_s, limit = arrival.at_s, self._provider.queue_limit
        for incident in incidents_hitting(self._incidents, self._label, name, now_s):
            if failure := failure_of(incident, now_s, self._timeout_s):
                return failure
        if max(1, arrival.input_tokens) + arrival.output_tokens > self.cache.capacity_tokens:
            return CallOutcome("client_error", now_s + ERROR_S)
        calls = len(self._waiting) + len(self._prefilling) + len(self._decoding)
        if limit is not None and calls - self._conditions(now_s)[1] >= limit:
            return CallOutcome("rate_limited", now_s + ERROR_S)
        return None

    def _cached_tokens(self, arrival: Arrival, now_s: float) -> int:
        # The last token is always computed, since the first token of the answer comes from it.
        return min(self.cache.cached_tokens(arrival.prefixes, now_s), max(0, arrival.input_tokens - 1))

    def _conditions(self, now_s: float) -> tuple[float, int, float]:
        """The slowdown, the limit on sequences, and when either may next change."""
        factor, sequences, until_s = 1.0, self._provider.slots or _DEFAULT_SEQUENCES, inf
        for incident in self._incidents:
            if now_s < incident.from_s:
                until_s = min(until_s, incident.from_s)
            elif now_s < incident.to_s:
                until_s = min(until_s, incident.to_s)
                factor *= incident.factor if incident.kind == "slow" else 1.0
                sequences = incident.slots if incident.kind == "slots" else sequences
        return factor, sequences, until_s

    def _decode_ms(self) -> float:
        settings = self._settings
        return (
            settings.step_ms
            + settings.decode_ms_per_sequence * len(self._decoding)
            + settings.decode_ms_per_1k_context_tokens * self._context_tokens / 1000
        )

    def _prefill_ms(self, start: int, end: int) -> float:
        """A token attends to all before it, so its cost rises with its position."""
        settings = self._settings
        attention = (start + end) / 2 / settings.prefill_doubles_at_tokens
        return settings.prefill_ms_per_1k_tokens * (end - start) / 1000 * (1 + attention)

    def _run(self, now_s: float) -> None:
        while True:
            if self._is_stepping:
                self._time_out(min(now_s, self._clock_s))
                if self._clock_s > now_s:
                    return
                self._end_step()
            # A step that would begin just now is put off, so that calls which arrive together share it.
            if self._clock_s >= now_s or not (self._waiting or self._prefilling or self._decoding):
                return
            self._begin_steps(now_s)

    def _time_out(self, now_s: float) -> None:
        calls = self._by_deadline
        while calls and (calls[0].first_token_s is not None or calls[0].deadline_s < now_s):
            if (call := calls.popleft()).first_token_s is None:
                call.is_abandoned = True
                self._ended.append((call.number, CallOutcome("timeout", call.deadline_s)))
        while self._waiting and self._waiting[0].is_abandoned:
            self._waiting.popleft()

    def _begin_steps(self, now_s: float) -> None:
        """One step if it has a prompt's tokens. Otherwise every step until something can change the batch."""
        factor, sequences, until_s = self._conditions(self._clock_s)
        budget, prefill_ms = self._settings.step_tokens - len(self._decoding), 0.0
        call = self._prefilling[0] if self._prefilling else None  # only one prompt is ever left half done
        has_prefill = False
        while budget > 0 and (call := call or self._admit(sequences)):
            start = call.computed_tokens
            call.computed_tokens = min(call.prompt_tokens, start + budget)
            prefill_ms += self._prefill_ms(start, call.computed_tokens)
            budget, call, has_prefill = budget - (call.computed_tokens - start), None, True
        step_s, steps = factor * (self._decode_ms() + prefill_ms) / 1000, 1
        if not has_prefill:
            steps = self._decoding[0][0] - self._steps
            until_s = min(until_s, now_s, self._waiting[0].deadline_s if self._waiting else inf)
            if until_s < self._clock_s + steps * step_s:
                steps = min(steps, max(1, ceil((until_s - self._clock_s) / step_s)))
        self._steps += steps
        self._clock_s += steps * step_s
        self._is_stepping = True

    def _admit(self, sequences: int) -> _Call | None:
        """No call overtakes one that is waiting for room."""
        if not self._waiting or len(self._prefilling) + len(self._decoding) >= sequences:
            return None
        call = self._waiting[0]
        if self.cache.tokens_short(call.arrival.prefixes, call.total_tokens):
            return None
        call.cached_tokens = call.computed_tokens = self._cached_tokens(call.arrival, self._clock_s)
        self.cache.pin(call.arrival.prefixes, call.total_tokens)
        self._prefilling.append(self._waiting.popleft())
        return call

    def _end_step(self) -> None:
        self._is_stepping, now_s = False, self._clock_s
        while self._prefilling:
            call = self._prefilling[0]
            if call.is_abandoned:
                self.cache.release(call.arrival.prefixes, call.total_tokens, call.computed_tokens, now_s)
            elif call.computed_tokens == call.prompt_tokens:
                call.first_token_s = now_s
                last_step = self._steps + max(0, call.arrival.output_tokens - 1)
                heapq.heappush(self._decoding, (last_step, call.number, call))
                self._context_tokens += call.context_tokens
            else:
                break
            self._prefilling.popleft()
        while self._decoding and self._decoding[0][0] <= self._steps:
            self._finish(heapq.heappop(self._decoding)[2], now_s)

    def _finish(self, call: _Call, now_s: float) -> None:
        assert call.first_token_s is not None
        self._context_tokens -= call.context_tokens
        self.cache.release(call.arrival.prefixes, call.total_tokens, call.total_tokens, now_s)
        outcome = CallOutcome(
            "ok",
            now_s + call.overhead_s,
            (call.first_token_s + call.overhead_s - call.arrival.at_s) * 1000,
            cached_tokens=call.cached_tokens,
            reports_cached_tokens=self._settings.reports_cached_tokens,
        )
        self._ended.append((call.number, outcome))
