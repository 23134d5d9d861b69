"""What a policy says about models, deployments and candidates, as frozen values."""

from collections.abc import Collection
from dataclasses import dataclass, field
from math import inf
from typing import Literal, NamedTuple

from selector.model.addresses import Address, DnsRecord

REPLICA_MARK = "@"  # a replica is named backend@address


class Target(NamedTuple):
    """Where one call went. The deployment is None when a report did not say. Checkpoints store it in this order."""

    model: str
    deployment: str | None
    effort: str | None
    lora: str | None


@dataclass(frozen=True, slots=True)
class Price:
    """Rates per million tokens. None is unknown; 0 is free."""

    prompt: float | None = None
    completion: float | None = None
    cached_input: float | None = None
    cache_write: float | None = None
    currency: str = "USD"
    # A request with more input tokens than one of these is billed wholly at its price. The largest comes first.
    tiers: tuple[tuple[int, "Price"], ...] = ()

    @property
    def is_known(self) -> bool:
        return self.prompt is not None and self.completion is not None

    def at(self, input_tokens: int) -> "Price":
        """The rates for a request of this size."""
        for above_tokens, price in self.tiers:
            if input_tokens > above_tokens:
                return price
        return self

    def cost(
        self, input_tokens: int, output_tokens: int, cached_tokens: int = 0, cache_write_tokens: int = 0
    ) -> float | None:
        """The cost of one request, or the rate per million tokens when its size is unknown.

        `input_tokens` includes those read from the cache and written to it. Without a rate of their own, they
        cost as much as the others.
        """
        if self.tiers and (tier := self.at(input_tokens)) is not self:
            return tier.cost(input_tokens, output_tokens, cached_tokens, cache_write_tokens)
        prompt, completion = self.prompt, self.completion
        if not input_tokens and not output_tokens:
            return prompt or completion or (None if prompt is None and completion is None else 0.0)
        if (input_tokens and prompt is None) or (output_tokens and completion is None):
            return None
        total = input_tokens * (prompt or 0.0) + output_tokens * (completion or 0.0)
        if not cached_tokens and not cache_write_tokens:
            return total / 1_000_000
        read = min(cached_tokens, input_tokens)
        written = min(cache_write_tokens, input_tokens - read)
        for tokens, rate in ((read, self.cached_input), (written, self.cache_write)):
            if tokens and rate is not None:
                total -= tokens * ((prompt or 0.0) - rate)
        return max(0.0, total) / 1_000_000


@dataclass(frozen=True, slots=True)
class QueueMetrics:
    """How a server's own count of its calls is read."""

    interval_s: float
    max_age_s: float
    path: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class Discovery:
    """How a backend's replicas are found. The record is None if the backend's address names no host."""

    refresh_s: float
    slow_start_s: float
    max_replicas: int
    record: DnsRecord | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class Deployment:
    name: str
    provider_model_id: str
    provider: str | None = None
    region: str | None = None
    priority: int = 0
    weight: float = 1.0
    enabled: bool = True
    max_inflight: int | None = None
    rpm: int | None = None
    tpm: int | None = None
    tpm_counts_cache_reads: bool | None = None  # None leaves it to the provider's name
    upstream: str | None = None  # deployments that name the same one share health, limits and load
    tenants: frozenset[str] | None = None
    data_classes: frozenset[str] | None = None
    address: Address | None = field(default=None, repr=False, compare=False)
    queue_metrics: QueueMetrics | None = None
    discovery: Discovery | None = None
    # A policy holds only backends. An engine derives the replicas from them, and sets these two.
    replica_of: str | None = None  # the backend's name
    is_draining: bool = False

    @property
    def is_limited(self) -> bool:
        return bool(self.max_inflight or self.rpm or self.tpm)


class ReasoningFamily(NamedTuple):
    """How a call tells a model whether, and how hard, to reason."""

    type: str
    parameter: str
    default: str | None = None
    disabled: str | None = None  # the effort that switches it off
    modes: tuple[str, ...] = ()
    activation_parameter: str | None = None
    effort_flags: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, slots=True)
class Model:
    name: str
    deployments: tuple[Deployment, ...]
    price: Price = Price()
    context_tokens: int | None = None
    output_tokens: int | None = None
    capabilities: frozenset[str] | None = None  # None when the card does not say
    api_format: str = "openai"
    tenants: frozenset[str] | None = None
    data_classes: frozenset[str] | None = None
    description: str = ""
    labels: tuple[str, ...] = ()  # the card's capabilities as it spells them
    billions: float | None = None  # of parameters
    input_tokens: int | None = None  # a limit on the input alone
    min_context_tokens: int | None = None  # the window is unknown, but holds at least this
    unknown_capabilities: frozenset[str] = frozenset()  # neither in `capabilities` nor known to be lacking
    reasoning: ReasoningFamily | None = None

    def deployment(self, name: str | None) -> Deployment | None:
        """The backend of that name, or the one whose replica it would be."""
        found = next((spec for spec in self.deployments if spec.name == name), None)
        if found is None and name and REPLICA_MARK in name:
            backend = name.rpartition(REPLICA_MARK)[0]
            return next((spec for spec in self.deployments if spec.discovery and spec.name == backend), None)
        return found

    def holds(self, input_tokens: int, output_tokens: int) -> bool:
        """False only when a known limit is passed."""
        return input_tokens <= (self.input_tokens or inf) and input_tokens + output_tokens <= (
            self.context_tokens or inf
        )


def admits_tenant(tenants: Collection[str] | None, tenant: str | None) -> bool:
    """A model or deployment that lists its tenants also turns down a request that names no tenant."""
    return tenants is None or tenant in tenants


def admits_data_class(lower_case_classes: Collection[str] | None, data_class: str | None) -> bool:
    return lower_case_classes is None or not data_class or data_class.lower() in lower_case_classes


@dataclass(frozen=True, slots=True)
class Evidence:
    index: str
    score: float
    coverage: float
    scale: tuple[float, float]
    effort: str | None = None


@dataclass(frozen=True, slots=True)
class Candidate:
    """One entry of a route: a model with its reasoning controls, and its quality for that route."""

    label: str
    model: Model
    effort: str | None = None
    lora: str | None = None
    use_reasoning: bool = False
    evidence: Evidence | None = None
    domain_score: float | None = None
    weight: float = 0.0
    order: int = 0

    @property
    def merit(self) -> float | None:
        """Its quality as 0..1."""
        if self.evidence is None:
            return None
        low, high = self.evidence.scale
        return (self.evidence.score - low) / (high - low)


@dataclass(frozen=True, slots=True)
class Gates:
    """A route's quality floor and SLO ceilings. None is off."""

    min_score: float | None = None
    needs_evidence: bool = False
    max_ttft_ms: float | None = None
    max_tpot_ms: float | None = None
    max_cost_per_1m: float | None = None
    max_inflight: int | None = None


@dataclass(frozen=True, slots=True)
class Requirements:
    """Whether a model must prove that it fits, as opposed to fitting unless it is known not to."""

    declared_capabilities: bool = False
    known_limits: bool = False


@dataclass(frozen=True, slots=True)
class Protection:
    mode: Literal["apply", "observe"]
    scope: Literal["conversation", "session"]
    idle_s: float
    min_turns: int
    margin: float
    stability: float


class Adaptation(NamedTuple):
    """Its fields, in this order, are hashed into `policy_version`."""

    mode: Literal["apply", "observe"]
    price_weight: float
    margin: float
    priors: dict[str, float]  # by model, the `quality_score` of those that have one


class CallRules(NamedTuple):
    """What a route's plugins ask of each call that its looper, or a gateway, makes."""

    allowed_tools: tuple[str, ...] = ()  # empty allows all
    blocked_tools: tuple[str, ...] = ()
    blocked_params: tuple[str, ...] = ()
    budget_limit: int | None = None


NO_RULES = CallRules()


@dataclass(frozen=True, slots=True)
class Edits:
    """What a route's plugins would do to a request before a model saw it."""

    dropped: tuple[str, ...] = ()
    default_budget: int | None = None
    budget_is_automatic: bool = False
    budget_limit: int | None = None
    added_tokens: int = 0
    # The text and its mode, for a looper or a gateway, which make the call.
    system_prompt: tuple[str, str | None] | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class TelemetrySettings:
    window_s: float = 300.0
    min_samples: int = 1
    lease_s: float = 600.0
    silence_s: float = 30.0
    affinity_s: float = 300.0
