"""The shape of a decision. Absent means unknown or not applicable; nothing is ever null."""

from typing import Any, Literal, Required

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

DecisionStatus = Literal["selected", "running", "invalid", "unavailable", "expired", "error"]
CODES: dict[DecisionStatus, int] = {
    "selected": 200,
    "running": 202,
    "invalid": 400,
    "error": 500,
    "unavailable": 503,
    "expired": 504,
}


class Quality(TypedDict, total=False):
    available: Required[bool]
    index: str
    score: float
    coverage: float
    reasoning_effort: str


class Choice(TypedDict, total=False):
    model: str
    deployment: str
    provider_model_id: str
    reasoning_effort: str
    use_reasoning: bool
    lora_name: str


class Fallback(Choice):
    model_change: bool


class Crew(TypedDict):
    """Whom a job may call: candidates by label, and judges, planners and helpers by name."""

    pool: dict[str, Choice]
    named: dict[str, Choice]


class ProtectionReport(TypedDict, total=False):
    mode: Required[str]
    verdict: Required[str]
    reason: Required[str]
    base: Required[str]
    owner: str
    final: str


class Prediction(TypedDict, total=False):
    deployment: Required[str]
    risk: Required[float]
    ttft_ms: int
    slots: int


class LeaseReport(TypedDict, total=False):
    input_tokens: Required[int]
    output_tokens: Required[int]
    affinity_key: str
    session_key: str


class Factors(TypedDict, total=False):
    quality: float
    ttft_ms: float
    tpot_ms: float
    total_ms: float
    samples: int
    age_ms: int
    cost: float
    inflight: int
    health: float
    cached_tokens: int


class Telemetry(TypedDict, total=False):
    scope: Required[str]
    worker: Required[str]
    partitions: list[int]
    age_ms: int
    fleet_feed: Literal["up", "down"]
    peers: int
    peer_age_ms: int


class Decision(Choice, total=False):
    """The answer to a request. Nested values are shared between decisions: do not change them."""

    type: Required[Literal["decision"]]
    request_id: Required[str]
    time: Required[float]
    status: Required[DecisionStatus]
    code: Required[int]
    reason: Required[str]
    message: Required[str]
    degraded: Required[bool]
    policy_version: Required[str]
    telemetry: Required[Telemetry]
    recipe: str
    route: str
    signals: dict[str, bool | dict[str, Any]]
    unknown_signals: list[str]
    max_output_tokens: int
    response: str
    algorithm: str
    deployment_reason: str
    retry_after_ms: int
    scores: dict[str, float]
    rejected: dict[str, list[str]]
    rejected_deployments: dict[str, list[str]]
    quality: Quality
    fallback_chain: list[Fallback]
    protection: ProtectionReport
    selection_trace: dict[str, Any]
    candidates: dict[str, Factors]
    contributions: dict[str, dict[str, float]]
    predictions: dict[str, Prediction]
    job: Crew
    preview: bool
    completion_partition: int
    lease: LeaseReport
    source: dict[str, Any]
    live: dict[str, Any]
