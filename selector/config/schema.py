"""The configuration file: vLLM Semantic Router's `v0.3` document, with our additions."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field, create_model

from selector.algorithms import ALGORITHMS, RETIRED
from selector.config.dialect import OLD_KEYS
from selector.config.learning import Adaptations, Learning
from selector.config.plugins import Plugin
from selector.loopers import LOOPERS
from selector.quality.schema import Evaluation
from selector.schema.section import (
    OPTIONAL_PART,
    Count,
    Fraction,
    Label,
    Lenient,
    NonNegative,
    Seconds,
    Section,
    lower,
    or_else,
    upper,
)
from selector.signals.guards import GuardEntry
from selector.signals.schema import Projections, Rule, Signals

MAX_TIERS = 16
MAX_REPLICAS = 256


class PriceTier(Section):
    above_input_tokens: Count
    """A request with more input tokens than this is billed wholly at this tier."""
    prompt_per_1m: NonNegative | None = None
    """This is the price of a million input tokens at this tier. Without it, the price of the tier below
    holds."""
    completion_per_1m: NonNegative | None = None
    """This is the price of a million output tokens at this tier. Without it, the price of the tier below
    holds."""
    cached_input_per_1m: NonNegative | None = None
    """This is the price of a million input tokens that are read from a cache. Without it, the price of the
    tier below holds."""
    cache_write_per_1m: NonNegative | None = None
    """This is the price of a million input tokens that are written to a cache. Without it, the price of the
    tier below holds."""


class Pricing(Section):
    currency: Annotated[str, Field(pattern="^[A-Z]{3}$"), upper] = "USD"
    """This is the three-letter code of the prices' currency. Currencies are never converted."""
    prompt_per_1m: NonNegative | None = None
    """This is the price of a million input tokens. A price of 0 is free, and a missing price is unknown."""
    completion_per_1m: NonNegative | None = None
    """This is the price of a million output tokens. A price of 0 is free, and a missing price is unknown."""
    cached_input_per_1m: NonNegative | None = None
    """This is the price of a million input tokens that are read from a cache. Without it, they cost
    `prompt_per_1m`."""
    cache_write_per_1m: NonNegative | None = None
    """This is the price of a million input tokens that are written to a cache. Without it, they cost
    `prompt_per_1m`."""
    tiers: list[PriceTier] = Field(default_factory=list, max_length=MAX_TIERS)
    """These are other prices for requests with long inputs."""


class QueueMetricsKeys(Section):
    path: Annotated[str, Field(pattern=r"^/[!-~]*$", max_length=1024), OPTIONAL_PART] = "/metrics"
    """This is the path at which the server gives its Prometheus metrics."""
    interval_seconds: Annotated[float, Field(ge=0.05, le=3600)] = 1.0
    """This says how often the worker reads them."""
    max_age_seconds: Seconds | None = None  # None is five intervals
    """A reading that is older than this is not used. Without this key, the limit is five intervals."""


class DnsKeys(Section):
    refresh_seconds: Annotated[float, Field(ge=0.05, le=3600)] = 5.0
    """This says how often the host name is looked up."""
    slow_start_seconds: Annotated[float, Field(ge=0, le=86_400)] = 30.0
    """A new replica's share of the traffic grows to its full size over this time."""
    max_replicas: Annotated[int, Field(ge=1, le=MAX_REPLICAS)] = 64
    """This is the most addresses that are used as replicas."""
    family: Annotated[Literal["auto", "ipv4", "ipv6"], lower] = "auto"
    """This says which kind of IP address to use."""
    nameservers: Annotated[list[Label], OPTIONAL_PART] = Field(default_factory=list, max_length=8)
    """These are the DNS servers to ask, in place of the system's."""


def _block_or_switch(value: object) -> object:
    """`true` is the block with its defaults, and `false` is no block."""
    if isinstance(value, str | bool):
        word = str(value).strip().lower()
        return {} if word in ("true", "yes", "on") else None if word in ("false", "no", "off") else value
    return value


class Backend(Section):
    unused_keys = (
        "endpoint base_url protocol api_key api_key_env auth_header auth_prefix extra_headers api_version"
        " chat_path auth headers"
    )
    name: Label | None = None
    """This is the deployment's name in decisions, completions and metrics."""
    provider: Label = "vllm"
    """This says who runs the deployment, such as `openai`, `anthropic` or `vllm`. A request can demand a
    provider, and a well-known provider needs no address."""
    provider_model_id: Label | None = None
    """This is the name that this deployment knows the model by, if it differs from the model's own
    `provider_model_id`."""
    weight: NonNegative = 1.0
    """This is the deployment's share of the traffic among those of the same priority. With 0 it serves only
    when no other can."""
    region: Label | None = None
    """This says where the deployment runs, in your own words, such as `eu`. A request that names a region
    needs a deployment that declares it."""
    priority: int = 0
    """Deployments with a higher number are used first. Those with a lower one serve when the higher ones
    cannot."""
    enabled: bool = True
    """With `false`, the deployment gets no calls."""
    max_inflight: Count | None = None
    """This is the most calls that may be open on the deployment at once. A full deployment can still be a
    last resort, unless the route has `on_unavailable: fail`."""
    rpm: Count | None = None
    """This is the most requests that the deployment gets in any 60 seconds. `limits.scope` says whether that
    holds for each worker or for all together."""
    tpm: Count | None = None
    """This is the most tokens that the deployment gets in any 60 seconds. A call reserves its input and its
    output budget, and gives back what it did not use."""
    tpm_counts_cache_reads: bool | None = None
    """This says whether tokens that are read from a cache count against `tpm`. Without this key they do,
    unless the provider's name contains `anthropic`, `bedrock` or `groq`."""
    upstream: Label | None = None
    """Backends with the same text here are one real deployment under several names. They share their health,
    their calls in flight and their limits."""
    queue_metrics: Annotated[
        QueueMetricsKeys | None,
        BeforeValidator(_block_or_switch, json_schema_input_type=QueueMetricsKeys | bool | None),
    ] = None
    """This has the worker read the server's own count of running and waiting calls, so that it sees the load
    that others send. `true` turns this on with the defaults."""
    dns: Annotated[
        DnsKeys | None, BeforeValidator(_block_or_switch, json_schema_input_type=DnsKeys | bool | None)
    ] = None
    """This makes each address of the backend's host name a replica, which is measured and chosen separately.
    `true` turns this on with the defaults."""
    tenants: list[Label] | None = None
    """Only requests of these tenants may use the deployment. Without this key, all requests may."""
    data_classes: list[Label] | None = None
    """These are the classes of data that the deployment may see. Without this key, it may see every class."""


class Reasoning(Section):
    unused_keys = "default_mode"
    parameter: Annotated[Lenient, OPTIONAL_PART] = ""
    """This is the name of the parameter that controls reasoning in a call's body, such as
    `enable_thinking`."""
    activation_parameter: Annotated[Lenient, OPTIONAL_PART] = ""
    """This is a further parameter that switches reasoning on, for a model on vLLM or SGLang that needs one
    beside the effort."""
    disabled: Annotated[Lenient, OPTIONAL_PART] = ""
    """This is the effort that means no reasoning, such as `none`."""
    effort_flags: Annotated[dict[str, str] | None, or_else(None), OPTIONAL_PART] = None
    """This maps an effort to the name of a flag that is set for it, for a model on vLLM or SGLang."""
    family: Label | None = None
    """This is the name of a known family of reasoning controls, such as `qwen3` or `gpt`, or of one in a
    catalogue."""
    type: Label | None = None
    """This says how reasoning is controlled in a call's body, such as `chat_template_kwargs`,
    `reasoning_mode` or `reasoning_effort`."""
    levels: list[Label] = Field(default_factory=list)
    """These are the efforts that the model accepts. A route that asks for another is a fault."""
    default: Label | None = None
    """This is the effort that the model uses when none is given. It also selects the model's quality
    evidence."""
    modes: list[Label] = Field(default_factory=list)
    """These are the reasoning modes that the model has, such as `enabled`, `disabled` and `adaptive`."""


class ProviderModel(Section):
    unhonoured_keys = "reliability"
    name: Label
    """This is the model's name in routes, requests and decisions."""
    catalog: Label | None = None
    """This is the model's id in the `catalog.yaml` that is given with `--catalog`. That entry fills in what
    the policy leaves out."""
    provider_model_id: Label | None = None
    """This is the name that the provider knows the model by, which goes into the `model` of a call. Without
    this key, `name` is used."""
    external_model_ids: dict[str, Label] = Field(default_factory=dict)
    """This maps a provider to the name that it knows the model by."""
    api_format: Label = "openai"
    """This is the API that the model speaks, such as `openai`, `responses` or `anthropic`. No API is
    translated into another."""
    pricing: Pricing = Pricing()
    """This says what the model's tokens cost."""
    backend_refs: list[Backend] = Field(default_factory=list)
    """These are the deployments that serve the model. A model without any has one, which is named after the
    model."""
    reasoning: Reasoning | None = None
    """This says how the gateway and the job runner switch the model's reasoning on and off."""


class Defaults(Section):
    model: Label | None = None
    """This is the model that serves requests which match no route. It may name a model's LoRA. Without it,
    such requests are refused."""
    reasoning_effort: Label | None = None
    """This is the effort for a candidate that has `use_reasoning` and names none, if this effort is among its
    model's `levels`."""


class Providers(Section):
    defaults: Defaults = Defaults()
    """This says what is used where a route says nothing."""
    models: list[ProviderModel] = Field(default_factory=list)
    """These are the models that routes can choose from."""


class Lora(Section):
    unused_keys = "description"
    name: Label
    """This is the adapter's name, which a route gives as `lora_name`."""


class Modalities(Section):
    unused_keys = "output"
    input: list[Label] = Field(default_factory=list)
    """These are the kinds of input that the model reads, such as `image`, `audio` and `video`. Each adds a
    capability, if the card lists `capabilities`."""


class ModelCard(Section):
    unused_keys = (
        "modality tags display_name publisher presentation distribution family revision released_at"
        " knowledge_cutoff lifecycle"
    )
    name: Label
    """This is the name of the model that this card describes."""
    description: Annotated[Lenient, OPTIONAL_PART] = ""
    """This says what the model is good at. The `router_dc`, `hybrid` and `prompt` algorithms read it."""
    param_size: Annotated[Lenient, OPTIONAL_PART] = ""
    """This is the model's size, such as `8b`. The `automix` algorithm and the `confidence` looper order
    models by it."""
    context_window_size: Annotated[int, Field(ge=0)] = 0  # 0 is unknown, as in the format
    """This is the most tokens of input and output together. With 0 the limit is unknown, and no request is
    ruled out for its length."""
    min_context_window_size: Annotated[int, Field(ge=0)] = 0  # for a window that is not known exactly
    """This is a size that the window is known to reach, when the exact size is unknown. A longer request
    prefers another model, but this one is not ruled out."""
    max_input_tokens: Annotated[int, Field(ge=0)] = 0
    """This is the most tokens of input alone. With 0 the limit is unknown."""
    max_output_tokens: Annotated[int, Field(ge=0)] = 0
    """This is the most tokens that the model can write in one reply. With 0 the limit is unknown."""
    capabilities: list[Label] = Field(default_factory=list)
    """This says what the model can do: `chat`, `tools`, `vision`, `audio`, `video`, `json_schema`,
    `reasoning`, or labels of your own. A card that lists none of the known ones rules nothing out."""
    unknown_capabilities: list[Label] = Field(default_factory=list)
    """These are capabilities that the model may or may not have. They rule nothing out, but a request with
    images, audio or video prefers a model that is known to read them."""
    modalities: Modalities = Modalities()
    """This is another way to declare which media the model reads."""
    loras: list[Lora] = Field(default_factory=list)
    """These are the LoRA adapters, which are fine-tuned variants, that the model's servers offer."""
    quality_score: Fraction | None = None
    """This is your own rating of the model. Algorithms use it when the route names no quality index."""
    tenants: list[Label] | None = None
    """Only requests of these tenants may use the model. Without this key, all requests may."""
    data_classes: list[Label] | None = None
    """These are the classes of data that the model may see, such as `public` and `pii`. Without this key, it
    may see every class."""


class ModelRef(Section):
    unused_keys = "reasoning_description"
    model: Label
    """This is the name of a model in `providers.models`."""
    weight: Annotated[float, Field(ge=0, le=1e12), or_else(0.0), OPTIONAL_PART] = 0.0
    """This is the candidate's share of the calls of a `remom` looper. Other algorithms ignore it."""
    lora_name: Label | None = None
    """This is one of the LoRA adapters on the model's card, which is called in place of the base model."""
    use_reasoning: bool = False
    """This says whether the call should have reasoning switched on."""
    reasoning_effort: Label | None = None
    """This says how much the model should reason, such as `low` or `high`. It also selects the quality
    evidence for that effort."""
    reasoning_mode: Label | None = None
    """This is only checked against `use_reasoning`. It must be `disabled` exactly when that is false."""
    order: int = 0
    """The algorithm ranks only the candidates of the lowest order that can serve. Later orders follow in the
    fallback chain."""


class AlgorithmKeys(Section):
    unused_keys = f"on_error {RETIRED}"
    type: Annotated[Label, lower] = "static"
    """This is the algorithm that ranks the candidates, or the looper that calls them. Its settings go in a
    block of the same name."""
    minimum_candidates: Count = 1
    """The request is refused if fewer distinct models and LoRAs than this meet the hard constraints."""
    probe_rate: Fraction | None = None
    """This is the share of requests that may go to a candidate that did not win, in order to measure it.
    Without this key it is 0.02 for `latency_aware`, 0.04 for `adaptive`, and otherwise 0."""
    prefix_cache: bool | None = None  # None is on for `adaptive`, and off for the others
    """This says whether the route follows which deployment has the start of each prompt in its cache. Without
    this key, only `adaptive` does."""
    on_unavailable: Literal["degrade", "fail"] = "degrade"
    """This says what happens when every deployment is full or failing. `degrade` takes one as a last resort,
    and `fail` refuses the request."""


if TYPE_CHECKING:
    Algorithm = AlgorithmKeys
else:
    # One optional block for each algorithm, named after it.
    Algorithm = create_model(
        "Algorithm",
        __base__=AlgorithmKeys,
        **{name: (kind.settings_model | None, None) for name, kind in (ALGORITHMS | LOOPERS).items()},
    )


class Action(Section):
    type: Literal["route"]
    """This is the kind of action. There is only one."""
    destination: Label
    """This is the model that gets the route's requests."""


class RouteEntry(Section):
    unused_keys = "description annotations"
    unhonoured_keys = "candidateIterations emits output_contract_spec"
    name: Label
    """This is the route's name. A request can ask for it in `route`, and decisions report it."""
    priority: int = 0
    """Of the routes that match a request, the one with the highest number wins. Ties go to the more confident
    match, and then to the name that sorts first."""
    tier: Annotated[int, Field(ge=0)] = 0
    """If any matching route has a tier above 0, the lowest tier wins, then the more confident match, and then
    `priority`. A route without this key has tier 0, and so comes first."""
    rules: Rule = Rule()
    """This says when the route matches. A route without rules matches every request, unless it has
    `model_names`."""
    action: Action | None = None
    """This sends the route's requests to one model, with no ranking."""
    output_contract: Annotated[Lenient, OPTIONAL_PART] = ""
    """This is a description of the format that a looper's final answer must have. It is added to that call's
    prompt."""
    model_refs: list[ModelRef] = Field(default_factory=list, alias="modelRefs")
    """These are the route's candidates, in order of preference."""
    context_fallbacks: list[ModelRef] = Field(default_factory=list)
    """These are candidates that take the place of `modelRefs` when a request is too long for those of the
    lowest order."""
    model_names: list[Label] = Field(default_factory=list)
    """These are names that reach this route from a request's `model` or `route`. They win over a model of the
    same name, and a `*` stands for any text."""
    algorithm: Algorithm = Algorithm()
    """This says how the route chooses among its candidates."""
    adaptations: Adaptations | None = None
    """These are this route's own settings for session protection and adaptation."""
    plugins: list[Plugin] = Field(default_factory=list)
    """These are changes to the route's calls, or a fixed answer. The gateway and the job runner apply the
    changes, and any other caller must apply them itself."""


class CandidateRequirements(Section):
    capabilities: Literal["declared"] | None = None
    """With `declared`, a model is rejected unless its card lists the capabilities that the request needs."""
    context: Literal["known_limits"] | None = None
    """With `known_limits`, a model is rejected unless its card gives its token limits and the request gives
    `max_output_tokens`."""


Strategy = Literal["priority", "confidence"]


class Profile(Section):
    unused_keys = "data_policy model_bindings"
    unhonoured_keys = "fallback"
    strategy: Strategy | None = None
    """This says what decides first among the routes that match: their `priority`, or the confidence of the
    match. Without this key, `global.router.strategy` holds."""
    signals: Signals = Field(default_factory=lambda: Signals.model_validate({}))
    """These are the facts about a request that rules and guards can test."""
    projections: Projections = Field(default_factory=lambda: Projections.model_validate({}))
    """These are signals that are computed from other signals."""
    decisions: list[RouteEntry] = Field(default_factory=list)
    """These are the routes. The format calls them decisions, but this manual keeps that word for the worker's
    answer."""
    candidate_requirements: CandidateRequirements = CandidateRequirements()
    """This makes an unknown capability or limit rule a model out. By default, what a card does not declare
    excludes nothing."""


class Routing(Profile):
    model_cards: list[ModelCard] = Field(default_factory=list, alias="modelCards")
    """This says what each model can do and who may use it. A model needs no card."""


class RecipeEntry(Section):
    unused_keys = "description"
    name: Label
    """This is the recipe's name, which an entrypoint refers to."""
    routing: Profile = Field(default_factory=Profile)
    """These are the recipe's own signals and routes. It shares the model cards of the top-level `routing`."""


class Entrypoint(Section):
    model_names: list[Label]
    """These are the names that reach the recipe from a request's `model`."""
    recipe: Label
    """This is the name of the recipe."""


class RouterKeys(Section):
    is_open = True
    unhonoured_keys = "fallback"
    strategy: Strategy = "priority"
    """This says what decides first among the routes that match, where a `routing` block does not say."""
    auto_model_name: Label = "MoM"
    """This is a name for a request's `model` that means "choose by the rules", beside `auto` and
    `vllm-sr/auto`."""
    auto_model_names: list[Label] = Field(default_factory=list)
    """This is the full list of names that mean "choose by the rules". It replaces the three usual ones."""
    learning: Learning = Learning()
    """This block sets up session protection and adaptation for all routes."""
    model_selection: Annotated[Any, OPTIONAL_PART] = None  # `SharedBlocks` types it
    """This block names the encoder, and holds the settings that routes with the same algorithm share."""


class Integrations(Section):
    is_open = True
    looper: Annotated[Any, OPTIONAL_PART] = None  # likewise
    """This says where loopers and helper models are called, and limits each job."""


class Global(Section):
    is_open = True
    router: RouterKeys = RouterKeys()
    """These are settings for all routes."""
    integrations: Annotated[Integrations, or_else(Integrations()), OPTIONAL_PART] = Integrations()
    """These are settings for the calls that the job runner makes."""
    model_catalog: Annotated[Any, OPTIONAL_PART] = None  # the learned signals type the parts that they read
    """These are the classifiers, knowledge bases and settings that learned signals use. A block is read only
    when a signal needs it."""


class Telemetry(Section):
    window_seconds: Seconds = 300.0
    """This says how long a latency measurement counts."""
    min_samples: Count = 1
    """With fewer measurements than this, a candidate uses those of its whole model, or its latency is
    unknown."""
    lease_seconds: Seconds = 600.0
    """A call with no completion stops counting as in flight after this long. The ids of ended calls are
    remembered for as long."""
    silence_seconds: Seconds = 30.0
    """A deployment becomes suspect when several calls have had no completion for at least this long."""
    affinity_seconds: Seconds = 300.0
    """This says how long the prompt of a `prefix_key` or a session is believed to stay in a deployment's
    cache."""
    names: dict[str, Label] = Field(default_factory=dict)
    """This maps the names in OpenTelemetry spans and LiteLLM logs to this policy's models and deployments."""


class Limits(Section):
    scope: Annotated[Literal["worker", "cluster"], lower] = "worker"
    """With `worker`, each worker admits the whole of a deployment's `rpm`, `tpm` and `max_inflight`. With
    `cluster`, each is a total for all workers."""


class Budget(Section):
    amount: Annotated[float, Field(ge=0, le=1e9)]
    """This is the most that the tenant may spend in one period, in the currency of the prices."""
    period: Annotated[Literal["day", "month"], lower]
    """This says when the budget starts afresh. Days and months are those of UTC."""


class TenantEntry(Section):
    unused_keys = "description api_key_env api_key_sha256"
    name: Label
    """This is the name that requests give in `tenant`. The name `*` covers every tenant that is not listed,
    each with limits of its own."""
    regions: list[Annotated[Label, lower]] | None = None
    """Only deployments that declare one of these regions serve the tenant."""
    routes: list[Label] | None = None
    """The tenant's requests can take only these routes, and can pin only their models."""
    data_class: Annotated[Label, lower] | None = None
    """Every request of the tenant counts as holding this class of data, beside any that it names."""
    rpm: Count | None = None
    """This is the most requests that the tenant may make in any 60 seconds, over all workers."""
    tpm: Count | None = None
    """This is the most tokens that the tenant may use in any 60 seconds, over all workers."""
    budget: Budget | None = None
    """This is a limit on what the tenant spends. All prices must then be in one currency, and a model with no
    price is rejected."""


class Document(Section):
    unused_keys = "listeners setup"
    version: Literal["v0.3"] = "v0.3"
    """This is the version of the file format."""
    policy_version: Label | None = None
    """This is a name for this version of the policy, which every decision carries. Without it, a hash of the
    policy is used."""
    providers: Providers = Providers()
    """These are the models, their prices and their deployments."""
    evaluation: Evaluation = Evaluation()
    """These are benchmark results, and the quality indices that are computed from them."""
    routing: Routing = Field(default_factory=Routing)
    """These are the routes, the signals that their rules test, and the model cards."""
    recipes: list[RecipeEntry] = Field(default_factory=list)
    """These are further sets of routes, each of which is reached through an entrypoint."""
    entrypoints: list[Entrypoint] = Field(default_factory=list)
    """These are the model names by which requests reach the recipes."""
    global_: Global = Field(Global(), alias="global")
    """These are settings that hold for all routes."""
    telemetry: Telemetry = Telemetry()
    """This says how the worker measures the calls that it routes."""
    limits: Limits = Limits()
    """This says how the limits of deployments are counted."""
    tenants: list[TenantEntry] = Field(default_factory=list)
    """These are the teams, customers or applications that have limits, budgets or keys of their own."""
    guards: list[GuardEntry] = Field(default_factory=list, max_length=256)
    """These are rules that are tested for every request, and that narrow where it may go or refuse it."""

    def route_entries(self) -> list[RouteEntry]:
        return [
            entry
            for profile in (self.routing, *(r.routing for r in self.recipes))
            for entry in profile.decisions
        ]


def json_schema() -> dict[str, Any]:
    """The current dialect, with the older one's keys allowed."""
    schema = Document.model_json_schema()
    for name, keys in OLD_KEYS.items():
        schema.get("$defs", {}).get(name, schema)["properties"] |= {key: {"deprecated": True} for key in keys}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema
