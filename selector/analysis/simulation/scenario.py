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
    """This says how many different system prompts the conversations share."""
    system_tokens: Annotated[int, Field(ge=0)] = 2000
    """This is the length of each system prompt."""
    # The system prompt of rank n is chosen in proportion to 1 / n ** skew.
    skew: Annotated[float, Field(ge=0, le=10)] = 1.0
    """The system prompt of rank n is chosen in proportion to 1 / n to this power. With 0, all are equally
    likely."""
    turns: Annotated[float, Field(ge=1, le=1000)] = 5.0
    """This is the mean number of turns in a conversation."""
    turn_seconds: Seconds = 20.0
    """This is the median time between two turns."""
    max_prompt_tokens: Annotated[int, Field(ge=1, le=2_000_000)] = 100_000
    """A conversation ends when its prompt reaches this size."""
    block_tokens: Annotated[int, Field(ge=16, le=10**6)] = 256
    """This is the size of the blocks in which prompts are cached."""


class Arrivals(Section):
    """From a trace, or else at random with a mean `rate` a second and sizes around these medians."""

    trace: str | None = None
    """This is a file of recorded requests, relative to the scenario. Without it, requests are made up."""
    skip_seconds: NonNegative = 0.0
    """This says how much of the start of the trace is left out."""
    speed: Positive = 1.0
    """This says how many times as fast as it was recorded the trace is played."""
    rate: Positive = 5.0
    """Without a trace, this is the mean number of requests a second."""
    input_tokens: Count = 1000
    """Without a trace, this is the median size of an input. With `conversations`, it is the size of each new
    message."""
    output_tokens: Count = 150
    """Without a trace, this is the median size of a reply."""
    # Whether requests give their true output length as max_output_tokens.
    declare_output: bool = True
    """This says whether each request gives the true length of its reply as `max_output_tokens`."""
    route: Label | None = None
    """This is the route that every request asks for. Without this key, the policy's rules choose."""
    # With this, `input_tokens` is the size of each new message.
    conversations: Conversations | None = None
    """This makes the requests the turns of conversations, whose prompts grow and share prefixes."""


class Batching(Section):
    """The defaults are worked out for a model of 8 billion 16-bit weights on one 141 GB GPU."""

    cache_tokens: Count = 800_000
    """This is the size of the memory that running calls and cached prompts share. A larger call fails with
    `client_error`."""
    cache_lifetime_seconds: Seconds | None = None
    """A cached block that has been unused for this long is no longer a hit."""
    reports_cached_tokens: bool = True
    """This says whether the server's completions have `cached_tokens`. They always have `input_tokens`."""
    step_tokens: Annotated[int, Field(ge=16, le=10**9)] = 8192
    """This is the most tokens that the server handles in one step."""
    step_ms: Annotated[float, Field(ge=0.001, le=1e9)] = 5.0
    """This is the time of one step, to which the next three keys add."""
    decode_ms_per_sequence: NonNegative = 0.03
    """This is the time that a step gains for each call that is writing its answer."""
    decode_ms_per_1k_context_tokens: NonNegative = 0.035
    """This is the time that a step gains for each 1,000 tokens that those calls hold."""
    prefill_ms_per_1k_tokens: NonNegative = 32.0
    """This is the time to read 1,000 tokens at the start of a prompt."""
    prefill_doubles_at_tokens: Count = 30_000
    """The time to read a token rises linearly with its position in the prompt, and is double at this
    position."""
    overhead_ms: NonNegative = 20.0
    """This is the median time that a call spends outside the scheduler. The provider's `scatter` spreads
    it."""


class Provider(Section):
    """Service times come from a file of measured `samples`, or else scatter around the medians."""

    model: Label
    """This is the name of a model in the policy."""
    deployment: Label | None = None
    """This is the name of one of its deployments. Without this key, the entry describes each of them."""
    samples: str | None = None
    """This is a file of measured times, with rows of `ttft_ms` and `tpot_ms` or with LLMPerf results. It
    replaces the two medians."""
    ttft_ms: Positive = 300.0
    """This is the median time to the first token."""
    tpot_ms: Positive = 20.0
    """This is the median time for each further token."""
    scatter: Annotated[float, Field(ge=0, le=5)] = 0.25
    """This says how widely times spread around their medians. With 0, they do not vary."""
    prefill_ms_per_1k_tokens: NonNegative = 0.0
    """This is the time that each 1,000 tokens of input add before the first token."""
    slots: Count | None = None
    """This says how many calls are served at once. Further calls wait. Without this key there is no limit, or
    256 with `batching`."""
    # With this many calls waiting, further ones get a 429.
    queue_limit: Annotated[int, Field(ge=0)] | None = None
    """With this many calls waiting, further ones get a 429."""
    # Makes it a model server with a cache, whose `slots` are the sequences of one batch.
    batching: Batching | None = None
    """This makes it a model server with a prefix cache, which serves its calls in batches as vLLM does."""


class Incident(Section):
    kind: Literal["slow", "errors", "throttle", "hang", "slots"]
    """This says whether calls get slow, fail, get a 429 or hang, or the server loses slots."""
    model: Label
    """This is the model that is hit."""
    deployment: Label | None = None
    """This is the deployment that is hit. Without this key, all of the model's are."""
    from_s: NonNegative
    """This says when the incident begins, in seconds from the start."""
    to_s: NonNegative
    """This says when the incident ends, in seconds from the start."""
    factor: Positive = 8.0
    """For `slow`, this says how many times as long calls take."""
    share: Fraction = 1.0
    """This is the share of calls that are hit."""
    retry_after_ms: NonNegative | None = None
    """For `throttle`, this is the wait that the 429 asks for."""
    slots: Count = 1
    """For `slots`, this says how many slots are left."""


class CacheAwareSettings(Section):
    """The defaults are vllm-router's, at four characters a token."""

    cache_threshold: Fraction = 0.3
    """The router follows a cached prefix only if it is more than this share of the prompt."""
    balance_abs_threshold: Annotated[int, Field(ge=0)] = 64
    """The router balances load, and ignores caches, when the busiest server leads the idlest by this many
    calls and by the next factor."""
    balance_rel_threshold: NonNegative = 1.5
    """This is the factor by which the busiest server must also lead."""
    max_tree_tokens: Count = 2**24
    """This says how many tokens of prefixes the router remembers for each server."""


class LlmdSettings(Section):
    """The default weights are the usual ones of llm-d's deployments."""

    prefix_weight: NonNegative = 3.0
    """This is the weight of the share of the prompt that was recently sent to the server."""
    queue_weight: NonNegative = 2.0
    """This is the weight of having few calls waiting at the server. The shortest queue scores 1, and the
    longest 0."""
    kv_cache_weight: NonNegative = 2.0
    """This is the weight of the share of the server's memory that is free."""
    active_request_weight: NonNegative = 0.0
    """This is the weight of having few of this router's own calls in flight. A server with none scores 1, and
    the busiest 0."""
    # Whether it knows what each cache holds, as it does from the servers' cache events.
    precise: bool = False
    """With `true`, the router knows what each cache really holds, as it does from the servers' cache
    events."""


class Baselines(Section):
    cache_aware: CacheAwareSettings = CacheAwareSettings()
    """This is a router that follows the `cache_aware` policy of vllm-router."""
    llm_d: LlmdSettings = LlmdSettings()
    """This is a router that follows the scores of llm-d."""


class Scenario(Section):
    version: Literal["1"] = "1"
    """This is the version of the file format."""
    name: Label = "Scenario"
    """This is the scenario's name in the report."""
    seconds: Seconds = 600.0
    """This says how long the simulated traffic runs."""
    miss_ttft_ms: Positive = 2000.0
    """A call that takes longer than this to give its first token counts as a miss."""
    # The caller gives up on a call that has no first token after this long.
    timeout_seconds: Seconds = 60.0
    """The caller gives up on a call that has no first token after this long."""
    policies: list[str] = Field(default_factory=list)
    """These are the policy files to run, relative to the scenario. `--config` replaces them."""
    arrivals: Arrivals = Arrivals()
    """These are the requests that arrive."""
    providers: list[Provider] = Field(min_length=1)
    """This says how each simulated model or deployment behaves."""
    incidents: list[Incident] = Field(default_factory=list)
    """This says what goes wrong, and when."""
    baselines: Baselines = Baselines()
    """These are settings for the two routers that are run for comparison when a server has a cache."""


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
