"""The scenario file: arrivals, providers and incidents."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from selector.config.document import read_yaml
from selector.schema.diagnostics import ConfigError, suggest
from selector.schema.section import Count, Fraction, KeyPath, Label, NonNegative, Seconds, Section
from selector.schema.typed import to_section

Positive = Annotated[float, Field(gt=0, le=1e9)]

# What a provider with `batching` works out for itself.
_SERVICE_TIME_KEYS = ("samples", "ttft_ms", "tpot_ms", "prefill_ms_per_1k_tokens")


class Conversations(Section):
    """Each opens with one of the shared system prompts, and has a random number of turns with this mean."""

    system_prompts: Annotated[int, Field(ge=1, le=100_000)] = 8
    system_tokens: Annotated[int, Field(ge=0)] = 2000
    # The system prompt of rank n is chosen in proportion to 1 / n ** skew.
    skew: Annotated[float, Field(ge=0, le=10)] = 1.0
    turns: Annotated[float, Field(ge=1, le=1000)] = 5.0
    turn_seconds: Seconds = 20.0
    max_prompt_tokens: Annotated[int, Field(ge=1, le=2_000_000)] = 100_000
    block_tokens: Annotated[int, Field(ge=16, le=10**6)] = 256


class Arrivals(Section):
    """From a trace, or else at random with a mean `rate` a second and sizes around these medians."""

    trace: str | None = None
    skip_seconds: NonNegative = 0.0
    speed: Positive = 1.0
    rate: Positive = 5.0
    input_tokens: Count = 1000
    output_tokens: Count = 150
    # Whether requests give their true output length as max_output_tokens.
    declare_output: bool = True
    route: Label | None = None
    # With this, `input_tokens` is the size of each new message.
    conversations: Conversations | None = None


class Batching(Section):
    """The defaults are worked out for a model of 8 billion 16-bit weights on one 141 GB GPU."""

    cache_tokens: Count = 800_000
    cache_lifetime_seconds: Seconds | None = None
    reports_cached_tokens: bool = True
    step_tokens: Annotated[int, Field(ge=16, le=10**9)] = 8192
    step_ms: Annotated[float, Field(ge=0.001, le=1e9)] = 5.0
    decode_ms_per_sequence: NonNegative = 0.03
    decode_ms_per_1k_context_tokens: NonNegative = 0.035
    prefill_ms_per_1k_tokens: NonNegative = 32.0
    prefill_doubles_at_tokens: Count = 30_000
    overhead_ms: NonNegative = 20.0


class Provider(Section):
    """Service times come from a file of measured `samples`, or else scatter around the medians."""

    model: Label
    deployment: Label | None = None
    samples: str | None = None
    ttft_ms: Positive = 300.0
    tpot_ms: Positive = 20.0
    scatter: Annotated[float, Field(ge=0, le=5)] = 0.25
    prefill_ms_per_1k_tokens: NonNegative = 0.0
    slots: Count | None = None
    # With this many calls waiting, further ones get a 429.
    queue_limit: Annotated[int, Field(ge=0)] | None = None
    # Makes it a model server with a cache, whose `slots` are the sequences of one batch.
    batching: Batching | None = None


class Incident(Section):
    kind: Literal["slow", "errors", "throttle", "hang", "slots"]
    model: Label
    deployment: Label | None = None
    from_s: NonNegative
    to_s: NonNegative
    factor: Positive = 8.0
    share: Fraction = 1.0
    retry_after_ms: NonNegative | None = None
    slots: Count = 1


class CacheAwareSettings(Section):
    """The defaults are vllm-router's, at four characters a token."""

    cache_threshold: Fraction = 0.3
    balance_abs_threshold: Annotated[int, Field(ge=0)] = 64
    balance_rel_threshold: NonNegative = 1.5
    max_tree_tokens: Count = 2**24


class LlmdSettings(Section):
    """The default weights are the usual ones of llm-d's deployments."""

    prefix_weight: NonNegative = 3.0
    queue_weight: NonNegative = 2.0
    kv_cache_weight: NonNegative = 2.0
    active_request_weight: NonNegative = 0.0
    # Whether it knows what each cache holds, as it does from the servers' cache events.
    precise: bool = False


class Baselines(Section):
    cache_aware: CacheAwareSettings = CacheAwareSettings()
    llm_d: LlmdSettings = LlmdSettings()


class Scenario(Section):
    version: Literal["1"] = "1"
    name: Label = "Scenario"
    seconds: Seconds = 600.0
    miss_ttft_ms: Positive = 2000.0
    # The caller gives up on a call that has no first token after this long.
    timeout_seconds: Seconds = 60.0
    policies: list[str] = Field(default_factory=list)
    arrivals: Arrivals = Arrivals()
    providers: list[Provider] = Field(min_length=1)
    incidents: list[Incident] = Field(default_factory=list)
    baselines: Baselines = Baselines()


def _cache_faults(scenario: Scenario) -> Iterator[tuple[KeyPath, str]]:
    if conversations := scenario.arrivals.conversations:
        if scenario.arrivals.trace:
            yield ("arrivals", "conversations"), "cannot be used with a trace"
        if conversations.system_tokens >= conversations.max_prompt_tokens:
            yield ("arrivals", "conversations", "system_tokens"), "should be less than max_prompt_tokens"
    for position, provider in enumerate(scenario.providers):
        for key in _SERVICE_TIME_KEYS:
            if provider.batching and key in provider.model_fields_set:
                yield ("providers", position, key), "has no effect beside `batching`, which sets the times"
    for position, incident in enumerate(scenario.incidents):
        if (
            incident.kind in ("slow", "slots")
            and incident.share < 1
            and any(
                each.batching
                and each.model == incident.model
                and (None in (each.deployment, incident.deployment) or each.deployment == incident.deployment)
                for each in scenario.providers
            )
        ):
            yield ("incidents", position, "share"), "should be 1, since the calls of a batch share its steps"


def load_scenario(text: bytes | str, source: str) -> Scenario:
    data, diagnostics = read_yaml(text, source)
    scenario = to_section(Scenario, data, diagnostics)
    for position, incident in enumerate(scenario.incidents if scenario else ()):
        models = [provider.model for provider in scenario.providers] if scenario else []
        if incident.model not in models:
            diagnostics.fault(
                ("incidents", position, "model"), f"is not a provider{suggest(incident.model, models)}"
            )
        if incident.to_s <= incident.from_s:
            diagnostics.fault(("incidents", position, "to_s"), "should be after from_s")
    for path, fault in _cache_faults(scenario) if scenario else ():
        diagnostics.fault(path, fault)
    if scenario is None or diagnostics.faults:
        raise ConfigError(diagnostics.render(diagnostics.faults))
    return scenario
