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
    prompt_per_1m: NonNegative | None = None
    completion_per_1m: NonNegative | None = None
    cached_input_per_1m: NonNegative | None = None
    cache_write_per_1m: NonNegative | None = None


class Pricing(Section):
    currency: Annotated[str, Field(pattern="^[A-Z]{3}$"), upper] = "USD"
    prompt_per_1m: NonNegative | None = None
    completion_per_1m: NonNegative | None = None
    cached_input_per_1m: NonNegative | None = None
    cache_write_per_1m: NonNegative | None = None
    tiers: list[PriceTier] = Field(default_factory=list, max_length=MAX_TIERS)


class QueueMetricsKeys(Section):
    path: Annotated[str, Field(pattern=r"^/[!-~]*$", max_length=1024), OPTIONAL_PART] = "/metrics"
    interval_seconds: Annotated[float, Field(ge=0.05, le=3600)] = 1.0
    max_age_seconds: Seconds | None = None  # None is five intervals


class DnsKeys(Section):
    refresh_seconds: Annotated[float, Field(ge=0.05, le=3600)] = 5.0
    slow_start_seconds: Annotated[float, Field(ge=0, le=86_400)] = 30.0
    max_replicas: Annotated[int, Field(ge=1, le=MAX_REPLICAS)] = 64
    family: Annotated[Literal["auto", "ipv4", "ipv6"], lower] = "auto"
    nameservers: Annotated[list[Label], OPTIONAL_PART] = Field(default_factory=list, max_length=8)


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
    provider: Label = "vllm"
    provider_model_id: Label | None = None
    weight: NonNegative = 1.0
    region: Label | None = None
    priority: int = 0
    enabled: bool = True
    max_inflight: Count | None = None
    rpm: Count | None = None
    tpm: Count | None = None
    tpm_counts_cache_reads: bool | None = None
    upstream: Label | None = None
    queue_metrics: Annotated[
        QueueMetricsKeys | None,
        BeforeValidator(_block_or_switch, json_schema_input_type=QueueMetricsKeys | bool | None),
    ] = None
    dns: Annotated[
        DnsKeys | None, BeforeValidator(_block_or_switch, json_schema_input_type=DnsKeys | bool | None)
    ] = None
    tenants: list[Label] | None = None
    data_classes: list[Label] | None = None


class Reasoning(Section):
    unused_keys = "default_mode"
    parameter: Annotated[Lenient, OPTIONAL_PART] = ""
    activation_parameter: Annotated[Lenient, OPTIONAL_PART] = ""
    disabled: Annotated[Lenient, OPTIONAL_PART] = ""
    effort_flags: Annotated[dict[str, str] | None, or_else(None), OPTIONAL_PART] = None
    family: Label | None = None
    type: Label | None = None
    levels: list[Label] = Field(default_factory=list)
    default: Label | None = None
    modes: list[Label] = Field(default_factory=list)


class ProviderModel(Section):
    unhonoured_keys = "reliability"
    name: Label
    catalog: Label | None = None
    provider_model_id: Label | None = None
    external_model_ids: dict[str, Label] = Field(default_factory=dict)
    api_format: Label = "openai"
    pricing: Pricing = Pricing()
    backend_refs: list[Backend] = Field(default_factory=list)
    reasoning: Reasoning | None = None


class Defaults(Section):
    model: Label | None = None
    reasoning_effort: Label | None = None


class Providers(Section):
    defaults: Defaults = Defaults()
    models: list[ProviderModel] = Field(default_factory=list)


class Lora(Section):
    unused_keys = "description"
    name: Label


class Modalities(Section):
    unused_keys = "output"
    input: list[Label] = Field(default_factory=list)


class ModelCard(Section):
    unused_keys = (
        "modality tags display_name publisher presentation distribution family revision released_at"
        " knowledge_cutoff lifecycle"
    )
    name: Label
    description: Annotated[Lenient, OPTIONAL_PART] = ""
    param_size: Annotated[Lenient, OPTIONAL_PART] = ""
    context_window_size: Annotated[int, Field(ge=0)] = 0  # 0 is unknown, as in the format
    min_context_window_size: Annotated[int, Field(ge=0)] = 0  # for a window that is not known exactly
    max_input_tokens: Annotated[int, Field(ge=0)] = 0
    max_output_tokens: Annotated[int, Field(ge=0)] = 0
    capabilities: list[Label] = Field(default_factory=list)
    unknown_capabilities: list[Label] = Field(default_factory=list)
    modalities: Modalities = Modalities()
    loras: list[Lora] = Field(default_factory=list)
    quality_score: Fraction | None = None
    tenants: list[Label] | None = None
    data_classes: list[Label] | None = None


class ModelRef(Section):
    unused_keys = "reasoning_description"
    model: Label
    weight: Annotated[float, Field(ge=0, le=1e12), or_else(0.0), OPTIONAL_PART] = 0.0
    lora_name: Label | None = None
    use_reasoning: bool = False
    reasoning_effort: Label | None = None
    reasoning_mode: Label | None = None
    order: int = 0


class AlgorithmKeys(Section):
    unused_keys = f"on_error {RETIRED}"
    type: Annotated[Label, lower] = "static"
    minimum_candidates: Count = 1
    probe_rate: Fraction | None = None
    prefix_cache: bool | None = None  # None is on for `adaptive`, and off for the others
    on_unavailable: Literal["degrade", "fail"] = "degrade"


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
    destination: Label


class RouteEntry(Section):
    unused_keys = "description annotations"
    unhonoured_keys = "candidateIterations emits output_contract_spec"
    name: Label
    priority: int = 0
    tier: Annotated[int, Field(ge=0)] = 0
    rules: Rule = Rule()
    action: Action | None = None
    output_contract: Annotated[Lenient, OPTIONAL_PART] = ""
    model_refs: list[ModelRef] = Field(default_factory=list, alias="modelRefs")
    context_fallbacks: list[ModelRef] = Field(default_factory=list)
    model_names: list[Label] = Field(default_factory=list)
    algorithm: Algorithm = Algorithm()
    adaptations: Adaptations | None = None
    plugins: list[Plugin] = Field(default_factory=list)


class CandidateRequirements(Section):
    capabilities: Literal["declared"] | None = None
    context: Literal["known_limits"] | None = None


Strategy = Literal["priority", "confidence"]


class Profile(Section):
    unused_keys = "data_policy model_bindings"
    unhonoured_keys = "fallback"
    strategy: Strategy | None = None
    signals: Signals = Field(default_factory=lambda: Signals.model_validate({}))
    projections: Projections = Field(default_factory=lambda: Projections.model_validate({}))
    decisions: list[RouteEntry] = Field(default_factory=list)
    candidate_requirements: CandidateRequirements = CandidateRequirements()


class Routing(Profile):
    model_cards: list[ModelCard] = Field(default_factory=list, alias="modelCards")


class RecipeEntry(Section):
    unused_keys = "description"
    name: Label
    routing: Profile = Field(default_factory=Profile)


class Entrypoint(Section):
    model_names: list[Label]
    recipe: Label


class RouterKeys(Section):
    is_open = True
    unhonoured_keys = "fallback"
    strategy: Strategy = "priority"
    auto_model_name: Label = "MoM"
    auto_model_names: list[Label] = Field(default_factory=list)
    learning: Learning = Learning()
    model_selection: Annotated[Any, OPTIONAL_PART] = None  # `SharedBlocks` types it


class Integrations(Section):
    is_open = True
    looper: Annotated[Any, OPTIONAL_PART] = None  # likewise


class Global(Section):
    is_open = True
    router: RouterKeys = RouterKeys()
    integrations: Annotated[Integrations, or_else(Integrations()), OPTIONAL_PART] = Integrations()
    model_catalog: Annotated[Any, OPTIONAL_PART] = None  # the learned signals type the parts that they read


class Telemetry(Section):
    window_seconds: Seconds = 300.0
    min_samples: Count = 1
    lease_seconds: Seconds = 600.0
    silence_seconds: Seconds = 30.0
    affinity_seconds: Seconds = 300.0
    names: dict[str, Label] = Field(default_factory=dict)


class Limits(Section):
    scope: Annotated[Literal["worker", "cluster"], lower] = "worker"


class Budget(Section):
    amount: Annotated[float, Field(ge=0, le=1e9)]
    period: Annotated[Literal["day", "month"], lower]


class TenantEntry(Section):
    unused_keys = "description api_key_env api_key_sha256"
    name: Label
    regions: list[Annotated[Label, lower]] | None = None
    routes: list[Label] | None = None
    data_class: Annotated[Label, lower] | None = None
    rpm: Count | None = None
    tpm: Count | None = None
    budget: Budget | None = None


class Document(Section):
    unused_keys = "listeners setup"
    version: Literal["v0.3"] = "v0.3"
    policy_version: Label | None = None
    providers: Providers = Providers()
    evaluation: Evaluation = Evaluation()
    routing: Routing = Field(default_factory=Routing)
    recipes: list[RecipeEntry] = Field(default_factory=list)
    entrypoints: list[Entrypoint] = Field(default_factory=list)
    global_: Global = Field(Global(), alias="global")
    telemetry: Telemetry = Telemetry()
    limits: Limits = Limits()
    tenants: list[TenantEntry] = Field(default_factory=list)
    guards: list[GuardEntry] = Field(default_factory=list, max_length=256)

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
