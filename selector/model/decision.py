"""The shape of a decision. Absent means unknown or not applicable; nothing is ever null."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, Literal, NotRequired, Required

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


class JobModels(TypedDict):
    """Whom a job may call: candidates by label, and judges, planners and helpers by name."""

    pool: dict[str, Choice]
    named: dict[str, Choice]
    # For a tenant with a budget: what its calls may cost together, and what is held until the first of them.
    max_cost: NotRequired[float]
    reserved_cost: NotRequired[float]


class ProtectionReport(TypedDict, total=False):
    mode: Required[str]
    verdict: Required[str]
    reason: Required[str]
    base: Required[str]
    owner: str
    final: str


class AdaptationReport(TypedDict):
    mode: str
    base: str
    proposed: str
    reason: str
    sampled: bool
    scores: dict[str, float]
    outcomes: dict[str, dict[str, int]]


class Prediction(TypedDict, total=False):
    deployment: Required[str]
    risk: Required[float]
    ttft_ms: int
    slots: int
    cached_tokens: int
    other_calls: int


class CacheReport(TypedDict, total=False):
    expected_tokens: Required[int]
    capacity_tokens: int
    lifetime_s: int


class LeaseReport(TypedDict, total=False):
    input_tokens: Required[int]
    output_tokens: Required[int]
    affinity_key: str
    session_key: str
    reserved_cost: float
    likely_output_tokens: int


class SizeReport(TypedDict):
    least: int
    likely: int
    most: int


class Factors(TypedDict, total=False):
    quality: float
    ttft_ms: float
    tpot_ms: float
    total_ms: float
    samples: int
    age_ms: int
    cost: float
    inflight: int
    other_calls: int
    other_calls_age_ms: int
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
    limits: Literal["cluster", "own_share", "worker"]
    tenant_limits: Literal["cluster", "own_share"]


class GuardReport(TypedDict, total=False):
    matched: Required[list[str]]
    matched_as_unknown: list[str]
    signals: dict[str, bool | dict[str, Any]]
    unknown_signals: list[str]


class RankingEvidence(TypedDict, total=False):
    """The fields of a decision that an algorithm may fill in."""

    selection_trace: dict[str, Any]
    contributions: dict[str, dict[str, float]]
    predictions: dict[str, Prediction]


class Decision(Choice, total=False):
    """The answer to a request."""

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
    tenant: str
    budget_left: float
    guards: GuardReport
    recipe: str
    route: str
    signals: dict[str, bool | dict[str, Any]]
    unknown_signals: list[str]
    signals_left_out: dict[str, int]
    unknown_signals_left_out: int
    estimated_input_tokens: SizeReport
    may_not_fit: bool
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
    adaptation: AdaptationReport
    selection_trace: dict[str, Any]
    candidates: dict[str, Factors]
    contributions: dict[str, dict[str, float]]
    predictions: dict[str, Prediction]
    prefix_cache: CacheReport
    job: JobModels
    queue: str
    parent_id: str
    preview: bool
    completion_partition: int
    completion_id: str
    lease: LeaseReport
    source: dict[str, Any]
    live: dict[str, Any]


# A candidate's label, or a deployment's, to every reason for which it was turned down.
Rejections = dict[str, list[str]]


class Refusal(Exception):
    """Raised by a stage for a request that gets no model. The engine turns it into a decision."""

    def __init__(self, status: DecisionStatus, reason: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason


def reported_names(choice: Mapping[str, Any]) -> dict[str, Any]:
    """The fields by which a `started` or a completion says which choice was called."""
    return {key: choice.get(key) for key in ("model", "deployment", "reasoning_effort", "lora_name")}


def reject(decision: Decision, more: Rejections) -> None:
    # This makes a new dict, because the one that the hard constraints gave is cached.
    decision["rejected"] = decision["rejected"] | more


def unshare(decision: Decision) -> None:
    """Replace the values that the stages build once, and put in many decisions, by copies."""
    if "rejected" not in decision:
        return
    decision["rejected"] = _copied(decision["rejected"]) if decision["rejected"] else {}
    if "rejected_deployments" in decision:
        decision["rejected_deployments"] = _copied(decision["rejected_deployments"])
    if "quality" in decision:
        decision["quality"] = decision["quality"].copy()
        decision["fallback_chain"] = [*map(dict.copy, decision["fallback_chain"])]  # type: ignore[list-item, arg-type]
    elif "job" in decision:
        decision["job"] = deepcopy(decision["job"])


def _copied(rejections: Rejections) -> Rejections:
    return {label: reasons.copy() for label, reasons in rejections.items()}
