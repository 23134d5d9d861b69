"""The live state of each model and deployment."""

from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from selector.model.events import Completion, Status
from selector.model.rate_headers import RateHeaders
from selector.model.specs import Deployment, TelemetrySettings
from selector.tables.accounts import SHARE_WAIT_S, Account
from selector.tables.headroom import Headroom, tokens_over
from selector.tables.health import Health
from selector.tables.latency import METRICS, Percentiles
from selector.tables.leases import Lease
from selector.tables.queued import QueuedUse
from selector.tables.reliability import SHARE_FADED_S

# Long calls stretch `silence_seconds`, but no more than this many times.
_MAX_SILENCE_STRETCH = 4
# A call may take this many times as long as expected before its silence counts.
_LEEWAY = 1.5
_GUESSED_TOKEN_S = 0.02
_GUESSED_CALL_S = 1.0
_LEARNING_STEP = 0.1
_MIN_TOKENS_TO_TIME = 16  # a shorter reply's time is mostly the wait for its first token
_MIN_SLOW_START = 0.1  # Envoy's default `min_weight_percent`
NO_ROOM = -1


class QueueReading(NamedTuple):
    other_calls: int
    at_s: float


@dataclass(slots=True)
class CompletionFeed:
    """How the stream of completions as a whole is doing."""

    settings: TelemetrySettings
    newest_s: float | None = None
    # From this time on no deployment's load needs correcting for calls that gave no answer.
    unserved_until_s: float = 0.0
    # From this time on every reading of a server's queue is stale, so the completions alone tell the load.
    queues_known_until_s: float = 0.0

    def heard(self, at_s: float) -> None:
        if self.newest_s is None or at_s > self.newest_s:
            self.newest_s = at_s

    def is_stale(self, now_s: float) -> bool:
        return self.newest_s is None or now_s - self.newest_s > self.settings.silence_s


@dataclass(slots=True, eq=False)
class DeploymentState:
    """Owns one deployment's count of calls in flight, its health and its rate limits. It outlives a reload."""

    label: str  # model/backend
    spec: Deployment
    latency: Percentiles
    feed: CompletionFeed
    inflight: int = 0
    health: Health = field(default_factory=Health)
    headroom: Headroom = field(default_factory=Headroom)
    # `blocks` is certain to be empty before this time, for a request smaller than `room_tokens`. A healthy deployment
    # that is well within its limits thus costs two comparisons.
    next_check_s: float = 0.0
    # What its limits are sure to have left, or NO_ROOM. Use takes from both, and only `measure_room` adds.
    room_tokens: float = NO_ROOM
    room_calls: float = 0
    is_metered: bool = False  # whether its use is counted, for a limit of its own or of its provider
    # The other deployments of its upstream, and their models. Its calls count as theirs too.
    same_upstream: "tuple[DeploymentState | ModelState, ...]" = field(default=(), repr=False)
    inflight_elsewhere: int = 0  # the part of `inflight` that was sent under those other names
    account: Account | None = None  # the whole cluster's use, where its limits are totals
    queue: QueueReading | None = None
    queued: QueuedUse = field(default_factory=QueuedUse)
    joined_s: float = -inf  # when it was added to a pool that was already serving

    def other_calls(self, now_s: float) -> int | None:
        """The calls on the server that `inflight` does not count. None without a fresh reading."""
        reading, settings = self.queue, self.spec.queue_metrics
        if reading is None or settings is None or now_s >= reading.at_s + settings.max_age_s:
            return None
        return reading.other_calls

    def read_queue(self, calls: int, inflight_before: int, now_s: float) -> None:
        """The server counted at some moment of the request, so the higher of our counts at its two ends is taken off.

        `inflight` has the peers' calls in fleet scope, and those under the upstream's other names.
        """
        if settings := self.spec.queue_metrics:
            self.queue = QueueReading(max(0, calls - max(self.inflight, inflight_before)), now_s)
            self.feed.queues_known_until_s = max(self.feed.queues_known_until_s, now_s + settings.max_age_s)

    def slow_start(self, now_s: float) -> float:
        """The part of its weight that it has now, in (0, 1]. It grows in a line, as with Envoy's `aggression` of 1."""
        discovery, age_s = self.spec.discovery, max(0.0, now_s - self.joined_s)
        if discovery is None or age_s >= discovery.slow_start_s:
            return 1.0
        return max(_MIN_SLOW_START, age_s / discovery.slow_start_s)

    def silence_limit_s(self) -> float:
        """How long calls with a small output budget may go unanswered before the deployment counts as silent."""
        settings, health = self.feed.settings, self.health
        if self.feed.newest_s is None:
            return settings.lease_s
        stretched_s = min(2 * health.longest_call_s, _MAX_SILENCE_STRETCH * settings.silence_s)
        return min(settings.lease_s, max(settings.silence_s, stretched_s, _LEEWAY * health.usual_call_s))

    def writing_s(self, output_tokens: int) -> float:
        """How long a healthy call may need to write this much."""
        return output_tokens * _LEEWAY * (self.health.token_s or _GUESSED_TOKEN_S)

    def has_been_heard(self) -> bool:
        """Restored samples count too, since outcomes begin anew with each process."""
        return bool(self.health.outcomes) or any(map(self.latency.is_measured, METRICS))

    def blocks(self, input_tokens: int, output_tokens: int, now_s: float) -> dict[str, float]:
        """Each reason not to send this request here, with the time at which it ends, if known."""
        blocks = self.health.blocks(now_s, self.silence_limit_s())
        if self.feed.newest_s is None:
            blocks.pop("silent", None)  # the callers may not be reporting at all
        blocks |= self.headroom.blocks(self.spec, self.account, input_tokens, output_tokens, now_s)
        if limit := self.spec.max_inflight:
            inflight = self.account.calls.total if self.account else self.inflight
            if inflight >= limit:
                # An estimate, which takes the calls in flight to end at even intervals.
                call_s = self.health.usual_call_s
                wait_s = call_s * (inflight - limit + 1) / inflight if call_s else _GUESSED_CALL_S
                blocks["max_inflight"] = now_s + max(wait_s, 0.001)
            elif self.account and not self.account.may_call(limit, now_s):
                blocks["max_inflight"] = now_s + SHARE_WAIT_S
        return blocks

    def measure_room(self, now_s: float) -> float:
        """Work out `room_tokens` anew, and return it."""
        spec, account = self.spec, self.account
        calls, tokens = self.headroom.room(spec, account, now_s)
        if limit := spec.max_inflight:
            calls = min(calls, account.sure_room(account.calls, limit) if account else limit - self.inflight)
        self.room_calls, self.room_tokens = calls, tokens if calls >= 1 else NO_ROOM
        return self.room_tokens

    def pick(self, lease: Lease) -> None:
        health, now_s = self.health, lease.opened_s
        if self.is_metered:
            self.count_use(lease)
        if self.is_metered or now_s >= self.next_check_s:
            self.headroom.spend(lease.input_tokens, lease.output_tokens, now_s)
        if health.unanswered_since_s <= now_s < self.next_check_s:
            # The usual case under load: it is healthy, and enough earlier calls are being timed.
            health.picked_s = now_s
            health.unanswered += 1
            return
        extra_s = 0.0
        if (writing_s := self.writing_s(lease.output_tokens)) > self.feed.settings.silence_s:
            extra_s = max(0.0, min(writing_s, self.feed.settings.lease_s) - self.silence_limit_s())
        if self.next_check_s > now_s:
            since_s = health.unanswered_since_s
            health.pick(now_s, extra_s, inf)
            if health.unanswered_since_s != since_s:
                self.update_next_check(now_s)
        else:
            health.pick(now_s, extra_s, self.silence_limit_s())

    def count_use(self, lease: Lease) -> None:
        """For a pick, and for a lease that is taken again from a decision."""
        self.room_tokens -= lease.input_tokens + lease.output_tokens
        if self.account and (self.spec.rpm or self.spec.tpm):
            self.account.use(lease.partition, lease.opened_s, 1, lease.input_tokens + lease.output_tokens)

    def correct(self, lease: Lease, event: Completion, learn: bool) -> None:
        """Replace a reservation by what the call really used. Without `learn` only the cluster's count changes."""
        spec = self.spec
        if not (spec.tpm or self.headroom.reported or event.headers):
            return
        input_over, output_over, uncounted_share = tokens_over(spec, lease, event)
        if input_over > 0:
            self.room_tokens -= input_over
        if output_over > 0:
            self.room_tokens -= output_over
        if self.account and spec.tpm:
            self.account.use(lease.partition, lease.opened_s, 0, input_over + output_over)
        if learn:
            self.headroom.correct(lease.opened_s, input_over, output_over, uncounted_share)

    def report(
        self, event: Completion, status: Status, lease: Lease | None, at_s: float, now_s: float
    ) -> None:
        health, has_headers = self.health, bool(event.headers)
        hint_s = None if event.retry_after_ms is None else event.retry_after_ms / 1000
        if has_headers:
            headers = RateHeaders(event.headers or {}, at_s)
            self.headroom.report(self.spec, headers, at_s)
            self.room_tokens = NO_ROOM
            hint_s = headers.retry_after_s() if hint_s is None else hint_s
        health.report(status, at_s, hint_s)
        if status == "ok":
            sent_s = at_s - (event.duration_ms or 0.0) / 1000 if lease is None else lease.opened_s
            health.reliability.succeed(sent_s)
            if lease is not None:
                self._learn_durations(event, at_s - sent_s)
            if self.next_check_s == inf and not has_headers:
                return  # nothing was due, and a success makes nothing due
        elif status != "cancelled":
            health.reliability.fail(status, lease is not None, at_s)
            self.feed.unserved_until_s = now_s + SHARE_FADED_S
        self.update_next_check(now_s)

    def _learn_durations(self, event: Completion, call_s: float) -> None:
        health = self.health
        longest_s, usual_s = health.longest_call_s * 0.98, health.usual_call_s
        health.longest_call_s = call_s if call_s > longest_s else longest_s
        if call_s > 0:
            health.usual_call_s = usual_s + _LEARNING_STEP * (call_s - usual_s) if usual_s else call_s
        if (tokens := event.output_tokens) and tokens >= _MIN_TOKENS_TO_TIME:
            writing_ms = (event.duration_ms or 1000 * call_s) - (event.ttft_ms or 0.0)
            if (token_s := (event.tpot_ms or writing_ms / tokens) / 1000) > 0:
                before_s = health.token_s or token_s
                health.token_s = before_s + _LEARNING_STEP * (token_s - before_s)

    def update_next_check(self, now_s: float) -> None:
        health, spec, settings = self.health, self.spec, self.feed.settings
        self.is_metered = bool(spec.is_limited or spec.upstream or self.headroom.reported)
        is_tripped = health.throttle.repeats or health.outage.repeats or health.outage.until_s > now_s
        if (
            is_tripped
            or health.throttle.until_s > now_s
            or health.reliability.unreliable.until_s > now_s
            or health.reliability.refusing.until_s > now_s
            or self.same_upstream  # a call under another name can change its health and its use
        ):
            self.next_check_s = 0.0
        else:
            silence_s, lease_s = settings.silence_s, settings.lease_s
            self.next_check_s = health.unanswered_since_s + (silence_s if silence_s < lease_s else lease_s)


@dataclass(slots=True, eq=False)
class ModelState:
    """One model's deployments. Its count also has the calls whose deployment is unknown."""

    deployments: dict[str, DeploymentState] = field(default_factory=dict)
    variants: set[tuple[str | None, str | None]] = field(default_factory=lambda: {(None, None)})
    inflight: int = 0
    inflight_elsewhere: int = 0  # the part that went to its upstreams under other models' names
    warm_from_s: float = 0.0  # from this time on none of its deployments is in slow start
