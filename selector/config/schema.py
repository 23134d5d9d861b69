"""The configuration file: vLLM Semantic Router's `v0.3` document, with our additions."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, create_model

from selector.algorithms import ALGORITHMS
from selector.config.evaluation import Evaluation
from selector.config.learning import Adaptations, Learning
from selector.config.section import Count, Fraction, Label, NonNegative, Seconds, Section


class Pricing(Section):
    currency: Annotated[str, Field(pattern="^[A-Z]{3}$")] = "USD"
    prompt_per_1m: NonNegative | None = None
    completion_per_1m: NonNegative | None = None
    cached_input_per_1m: NonNegative | None = None
    cache_write_per_1m: NonNegative | None = None


class Backend(Section):
    unused_keys = (
        "endpoint base_url protocol api_key api_key_env auth_header auth_prefix extra_headers api_version"
        " chat_path"
    )
    name: Label | None = None
    provider: Label = "vllm"
    weight: NonNegative = 1.0
    region: Label | None = None
    priority: int = 0
    enabled: bool = True
    max_inflight: Count | None = None
    rpm: Count | None = None
    tpm: Count | None = None


class Reasoning(Section):
    unused_keys = "parameter activation_parameter effort_flags default_mode disabled"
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
        "description param_size modality tags display_name publisher presentation distribution family"
        " revision released_at knowledge_cutoff lifecycle"
    )
    name: Label
    context_window_size: Annotated[int, Field(ge=0)] = 0  # 0 is unknown, as in the format
    max_output_tokens: Annotated[int, Field(ge=0)] = 0
    capabilities: list[Label] = Field(default_factory=list)
    modalities: Modalities = Modalities()
    loras: list[Lora] = Field(default_factory=list)
    quality_score: Fraction | None = None
    tenants: list[Label] | None = None
    data_classes: list[Label] | None = None


class ModelRef(Section):
    unused_keys = "reasoning_description weight"
    model: Label
    lora_name: Label | None = None
    use_reasoning: bool = False
    reasoning_effort: Label | None = None
    reasoning_mode: Label | None = None


class AlgorithmKeys(Section):
    unused_keys = "on_error"
    type: Label = "static"
    minimum_candidates: Count = 1
    probe_rate: Fraction | None = None
    on_unavailable: Literal["degrade", "fail"] = "degrade"


if TYPE_CHECKING:
    Algorithm = AlgorithmKeys
else:
    # One optional block for each algorithm, named after it.
    Algorithm = create_model(
        "Algorithm",
        __base__=AlgorithmKeys,
        **{name: (ranker.settings_model | None, None) for name, ranker in ALGORITHMS.items()},
    )


class RouteEntry(Section):
    unused_keys = "description annotations"
    name: Label
    priority: int = 0
    rules: dict[str, Any] = Field(default_factory=dict)
    model_refs: list[ModelRef] = Field(default_factory=list, alias="modelRefs")
    algorithm: Algorithm = Algorithm()
    adaptations: Adaptations | None = None


class CandidateRequirements(Section):
    capabilities: Literal["declared"] | None = None
    context: Literal["known_limits"] | None = None


class Routing(Section):
    unused_keys = "data_policy model_bindings"
    model_cards: list[ModelCard] = Field(default_factory=list, alias="modelCards")
    decisions: list[RouteEntry] = Field(default_factory=list)
    candidate_requirements: CandidateRequirements = CandidateRequirements()


class RouterKeys(Section):
    learning: Learning = Learning()


class Global(Section):
    unused_keys = "services stores integrations model_catalog"
    router: RouterKeys = RouterKeys()


class Telemetry(Section):
    window_seconds: Seconds = 300.0
    min_samples: Count = 1
    lease_seconds: Seconds = 600.0
    silence_seconds: Seconds = 30.0
    affinity_seconds: Seconds = 300.0


class Document(Section):
    unused_keys = "listeners setup"
    version: Literal["v0.3"] = "v0.3"
    policy_version: Label | None = None
    providers: Providers = Providers()
    evaluation: Evaluation = Evaluation()
    routing: Routing = Routing()
    global_: Global = Field(Global(), alias="global")
    telemetry: Telemetry = Telemetry()
