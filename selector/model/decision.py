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
    """This says whether there is quality evidence for the chosen candidate."""
    index: str
    """This is the id of the quality index that the score comes from."""
    score: float
    """This is the candidate's score, on the index's scale."""
    coverage: float
    """This is the share of the index's weight for which the model has results."""
    reasoning_effort: str
    """This is the effort at which those results were measured."""


class Choice(TypedDict, total=False):
    model: str
    """This is the model to call, by its name in the policy."""
    deployment: str
    """This is the deployment to call, by its name in the policy."""
    provider_model_id: str
    """This is the name to put in the `model` of the call."""
    reasoning_effort: str
    """This is the reasoning effort to ask for."""
    use_reasoning: bool
    """This says whether to switch reasoning on."""
    lora_name: str
    """This is the LoRA adapter to call, whose name then goes in the `model` of the call."""


class Fallback(Choice):
    model_change: bool
    """This says whether this entry is another model than the first choice, and not only another
    deployment."""


class JobModels(TypedDict):
    """Whom a job may call: candidates by label, and judges, planners and helpers by name."""

    pool: dict[str, Choice]
    """This maps each candidate that the looper may call to its deployment."""
    named: dict[str, Choice]
    """This maps each judge, planner or helper that the looper may call to its deployment."""
    # For a tenant with a budget: what its calls may cost together, and what is held until the first of them.
    max_cost: NotRequired[float]
    """For a tenant with a budget, this is the most that the job's calls may cost together."""
    reserved_cost: NotRequired[float]
    """For a tenant with a budget, this says what is held of it until the job's first call."""


class ProtectionReport(TypedDict, total=False):
    mode: Required[str]
    """This is `apply` if the verdict was acted on, and `observe` if it is only reported."""
    verdict: Required[str]
    """`base` leaves the choice to the ranking, `hold` keeps the owner, `switch` leaves the owner, and
    `refuse` refuses the request."""
    reason: Required[str]
    """This is a code that says why."""
    base: Required[str]
    """This is the candidate that ranked first."""
    owner: str
    """This is the candidate that served the session last."""
    final: str
    """This is the candidate that was chosen in the end."""


class AdaptationReport(TypedDict):
    mode: str
    """This is `apply` if the proposal was acted on, and `observe` if it is only reported."""
    base: str
    """This is the candidate that the algorithm ranked first."""
    proposed: str
    """This is the candidate that adaptation proposed."""
    reason: str
    """This is a code that says why."""
    sampled: bool
    """This says whether the scores were drawn at random from what the outcomes make plausible. Otherwise they
    are means."""
    scores: dict[str, float]
    """This maps each candidate to its score by outcomes."""
    outcomes: dict[str, dict[str, int]]
    """This maps each candidate to its count of each kind of outcome."""


class Prediction(TypedDict, total=False):
    deployment: Required[str]
    """This is the candidate's best deployment, which the forecast is for."""
    risk: Required[float]
    """This is the probability that the call fails or misses the latency target."""
    ttft_ms: int
    """This is the expected time to the first token."""
    slots: int
    """This says how many calls the deployment seems to serve at once before they queue."""
    cached_tokens: int
    """This says how many input tokens are expected to be in its cache."""
    other_calls: int
    """This says how many calls others have sent to it, by the server's own count."""


class CacheReport(TypedDict, total=False):
    expected_tokens: Required[int]
    """This says how many input tokens are expected to be in the deployment's cache."""
    capacity_tokens: int
    """This is the size of that cache, once the worker has learnt it."""
    lifetime_s: int
    """This says how long that cache keeps a prefix, once the worker has learnt it."""


class LeaseReport(TypedDict, total=False):
    input_tokens: Required[int]
    """These are the input tokens that are reserved for the call."""
    output_tokens: Required[int]
    """These are the output tokens that are reserved for the call."""
    affinity_key: str
    """This is a hash of the request's `prefix_key` or session."""
    session_key: str
    """This is a hash that names the protected session."""
    reserved_cost: float
    """This says what the call holds of its tenant's budget."""
    likely_output_tokens: int
    """These are the output tokens that the tenant's budget pays for in advance, where that differs from
    `output_tokens`."""


class SizeReport(TypedDict):
    least: int
    """This is the fewest tokens that the input can have. Only this figure can rule a model out."""
    likely: int
    """This is the likely number, which costs and rate limits use."""
    most: int
    """This is the most tokens that the input can have."""


class Factors(TypedDict, total=False):
    quality: float
    """This is the candidate's quality score."""
    ttft_ms: float
    """This is its measured time to the first token."""
    tpot_ms: float
    """This is its measured time for each further token."""
    total_ms: float
    """This is its measured time for a whole call."""
    samples: int
    """This says how many measurements those times rest on."""
    age_ms: int
    """This is the age of the newest measurement."""
    cost: float
    """This says what this request would cost on it. If the request's size is unknown, this is the price per
    million tokens."""
    inflight: int
    """These are its calls in flight."""
    other_calls: int
    """This says how many calls others have sent to it, by the servers' own counts."""
    other_calls_age_ms: int
    """This is the age of that count."""
    health: float
    """This is the recent share of its calls that did not fail."""
    cached_tokens: int
    """This says how many input tokens are expected to be in its cache."""


class Telemetry(TypedDict, total=False):
    scope: Required[str]
    """This is `local` if the worker used only its own measurements, and `fleet` if it also used those of the
    other workers."""
    worker: Required[str]
    """This is the id of the worker that decided."""
    partitions: list[int]
    """These are the partitions that this worker owned."""
    age_ms: int
    """This is the age of the newest completion that the worker had read."""
    fleet_feed: Literal["up", "down"]
    """In fleet scope, this says whether the exchange of measurements between workers was working."""
    peers: int
    """In fleet scope, this says how many other workers had been heard from."""
    peer_age_ms: int
    """In fleet scope, this is the age of what was known from the other workers."""
    limits: Literal["cluster", "own_share", "worker"]
    """This says whose use the deployments' limits were checked against: all workers' (`cluster`), this
    worker's share because others were not heard from (`own_share`), or this worker's alone (`worker`)."""
    tenant_limits: Literal["cluster", "own_share"]
    """This is the same as `limits`, for the tenant's limits and budget."""


class GuardReport(TypedDict, total=False):
    matched: Required[list[str]]
    """These are the names of the guards that applied."""
    matched_as_unknown: list[str]
    """These are the guards among those that applied only because a signal was unknown."""
    signals: dict[str, bool | dict[str, Any]]
    """These are the results of the signals that the guards read. They name the types of personal data that
    were found, and never the text."""
    unknown_signals: list[str]
    """These are the guards' signals that could not be computed."""


class RankingEvidence(TypedDict, total=False):
    """The fields of a decision that an algorithm may fill in."""

    selection_trace: dict[str, Any]
    contributions: dict[str, dict[str, float]]
    predictions: dict[str, Prediction]


class Decision(Choice, total=False):
    """The answer to a request."""

    type: Required[Literal["decision"]]
    """This is the kind of event."""
    request_id: Required[str]
    """This is the id of the request that this answers."""
    time: Required[float]
    """This says when the decision was made, in epoch seconds by the worker's clock."""
    status: Required[DecisionStatus]
    """`selected` names a model to call, and `running` says that a result will follow. The others are
    refusals."""
    code: Required[int]
    """This is the status as an HTTP code: 200 for `selected`, 202 for `running`, 400 for `invalid`, 503 for
    `unavailable`, 504 for `expired` and 500 for `error`."""
    reason: Required[str]
    """This is a stable code that says why."""
    message: Required[str]
    """This is the reason as a sentence for a person. Its wording may change."""
    degraded: Required[bool]
    """This says whether a quality floor, an SLO or a health rule was set aside in order to give an answer."""
    policy_version: Required[str]
    """This is the version of the policy that decided."""
    telemetry: Required[Telemetry]
    """This says which worker decided, and how fresh its knowledge was."""
    tenant: str
    """This is the request's tenant."""
    budget_left: float
    """This says what remained of the tenant's budget before this request. It is negative if the budget is
    overspent."""
    guards: GuardReport
    """This says what the policy's guards found."""
    recipe: str
    """This is the recipe whose routes were used."""
    route: str
    """This is the route that the request took."""
    signals: dict[str, bool | dict[str, Any]]
    """This maps signals that the rules read, as `type:name`, to their results. It leaves out plain misses
    when there are over 128 signals, or over 32 routes behind keywords or metadata, unless the request has `explain`."""
    unknown_signals: list[str]
    """These are the signals that the rules needed and that could not be computed."""
    signals_left_out: dict[str, int]
    """This maps each type of signal to the number of misses that `signals` does not list."""
    routes_ruled_out: int
    """With over 32 routes behind keywords or metadata, this says how many of them no match could reach. Their
    rules were not tested."""
    unknown_signals_left_out: int
    """This says how many unknown signals `unknown_signals` does not list."""
    estimated_input_tokens: SizeReport
    """This is the estimated size of a prompt that came without `input_tokens`."""
    may_not_fit: bool
    """It is `true` if the prompt may be too long for the chosen model."""
    max_output_tokens: int
    """This is the output budget after the route's plugins have been applied. Use it in the call."""
    response: str
    """This is the fixed answer of a route with a `fast_response` plugin."""
    algorithm: str
    """This is the route's algorithm."""
    deployment_reason: str
    """This is a code that says why this deployment of the model was chosen."""
    retry_after_ms: int
    """This says how long until a refused request could succeed, if that is known."""
    scores: dict[str, float]
    """This maps each ranked candidate to its score. The highest wins, except under `latency_aware`, where the
    lowest does."""
    rejected: dict[str, list[str]]
    """This maps each candidate that was turned down to the codes of its reasons."""
    rejected_deployments: dict[str, list[str]]
    """This maps each deployment that was turned down, as `model/deployment`, to the codes of its reasons. It
    also holds what a last resort overlooked."""
    quality: Quality
    """This is the quality evidence for the chosen candidate."""
    fallback_chain: list[Fallback]
    """These are up to five further choices, to be tried in order if the call fails."""
    protection: ProtectionReport
    """This says what session protection did."""
    adaptation: AdaptationReport
    """This says what adaptation proposed."""
    selection_trace: dict[str, Any]
    """For a lexicographic objective, this holds its `stages` and its `final_survivors`. Each stage lists the
    candidates with their values, and latencies there are in seconds."""
    candidates: dict[str, Factors]
    """With `explain` or `preview`, this maps each candidate to what was known of it."""
    contributions: dict[str, dict[str, float]]
    """For a weighted objective, this maps the first two candidates to what each factor added to their
    scores."""
    predictions: dict[str, Prediction]
    """For the `adaptive` algorithm, this maps the winner to its forecast. With `explain` or `preview`, it has
    every ranked candidate."""
    prefix_cache: CacheReport
    """On a route that follows prefix caches, this is the cache hit that is expected."""
    job: JobModels
    """For a looper's route, these are the deployments that the job may call."""
    queue: str
    """For a request with `execute`, this is the name of the queue in which it waits."""
    parent_id: str
    """In the decision for a call that the job runner makes, this is the id of the request that it is made
    for."""
    preview: bool
    """It is `true` if the request was a preview, so that no call is counted."""
    completion_partition: int
    """This is the partition of the completions topic to which every report about this call must go."""
    completion_id: str
    """This is the id to use in reports in place of `request_id`. It is given for a CloudEvent whose id
    another source has already used."""
    lease: LeaseReport
    """This says what the call holds until it is reported. Recovery reads it, and callers need not."""
    source: dict[str, Any]
    """This holds the `partition` and `offset` of the request's record, and the bookkeeping that recovery and
    replay need."""
    live: dict[str, Any]
    """In a shadow policy's decision, this says what the live policy chose, and its `changed` says whether the
    two differ."""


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
