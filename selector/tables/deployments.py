"""The live state of each model and deployment."""

from dataclasses import dataclass, field
from math import inf

from selector.events import Completion, Status
from selector.policy import Deployment, TelemetrySettings
from selector.rate_headers import RateHeaders
from selector.tables.headroom import Headroom
from selector.tables.health import UNHEARD_TO_SUSPECT, Health
from selector.tables.latency import Percentiles
from selector.tables.leases import Lease

# Long calls stretch `silence_seconds`, but no more than this many times.
_MOST_PATIENCE = 4


@dataclass(slots=True)
class Feed:
    """How the stream of completions as a whole is doing."""

    settings: TelemetrySettings
    newest_s: float | None = None

    def heard(self, at_s: float) -> None:
        if self.newest_s is None or at_s > self.newest_s:
            self.newest_s = at_s

    def is_stale(self, now_s: float) -> bool:
        return self.newest_s is None or now_s - self.newest_s > self.settings.silence_s


@dataclass(slots=True, eq=False)
class DeploymentState:
    label: str  # model/backend
    spec: Deployment
    latency: Percentiles
    feed: Feed
    inflight: int = 0
    health: Health = field(default_factory=Health)
    headroom: Headroom = field(default_factory=Headroom)
    # Before this time `blocks` is certain to be empty, so that a sound deployment costs one comparison.
    watch_from_s: float = 0.0

    def patience_s(self) -> float:
        """How long calls may go unanswered before that means something."""
        settings = self.feed.settings
        if self.feed.newest_s is None:
            return settings.lease_s  # the callers may not be reporting at all
        return min(
            settings.lease_s,
            max(settings.silence_s, 2 * self.health.longest_call_s),
            _MOST_PATIENCE * settings.silence_s,
        )

    def blocks(self, input_tokens: int, output_tokens: int, now_s: float) -> dict[str, float]:
        """Each reason not to send this request here, with the time at which it ends, if known."""
        blocks = self.health.blocks(now_s, self.patience_s())
        blocks |= self.headroom.blocks(self.spec, input_tokens, output_tokens, now_s)
        if self.spec.max_inflight and self.inflight >= self.spec.max_inflight:
            blocks["max_inflight"] = inf
        return blocks

    def pick(self, lease: Lease) -> None:
        health = self.health
        if self.watch_from_s > lease.opened_s:
            health.pick(lease.opened_s, inf)
            if health.unheard == UNHEARD_TO_SUSPECT:
                self.rewatch(lease.opened_s)
        else:
            health.pick(lease.opened_s, self.patience_s())
            self.headroom.spend(lease.input_tokens, lease.output_tokens, lease.opened_s)

    def report(
        self, event: Completion, status: Status, lease: Lease | None, at_s: float, now_s: float
    ) -> None:
        hint_s = None if event.retry_after_ms is None else event.retry_after_ms / 1000
        if event.headers:
            headers = RateHeaders(event.headers, at_s)
            self.headroom.report(headers, at_s)
            hint_s = headers.retry_after_s() if hint_s is None else hint_s
        health = self.health
        health.report(status, at_s, hint_s)
        if lease is not None and status == "ok":
            health.longest_call_s = max(at_s - lease.opened_s, health.longest_call_s * 0.98)
        if lease is not None and self.spec.tpm and event.output_tokens is not None:
            used = (event.input_tokens or lease.input_tokens) + event.output_tokens
            self.headroom.correct(lease.opened_s, used - lease.input_tokens - lease.output_tokens)
        self.rewatch(now_s)

    def rewatch(self, now_s: float) -> None:
        health, spec, settings = self.health, self.spec, self.feed.settings
        troubled = health.throttle.repeats or health.outage.repeats or health.outage.until_s > now_s
        if (
            troubled
            or health.throttle.until_s > now_s
            or spec.max_inflight
            or spec.rpm
            or spec.tpm
            or self.headroom.reported
        ):
            self.watch_from_s = 0.0
        else:
            self.watch_from_s = health.unheard_since_s + min(settings.silence_s, settings.lease_s)


@dataclass(slots=True, eq=False)
class ModelState:
    deployments: dict[str, DeploymentState] = field(default_factory=dict)
    variants: set[tuple[str | None, str | None]] = field(default_factory=lambda: {(None, None)})
    inflight: int = 0
