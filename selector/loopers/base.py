"""The contract between a looper and the job that drives it."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from selector.loopers.reply import Reply
from selector.model.decision import Choice
from selector.model.events import Request
from selector.model.specs import NO_RULES, CallRules, Candidate, Deployment, Model
from selector.schema.section import KeyPath, Section

Message = dict[str, Any]
_REASONING_TOKENS = 4096


class Member(NamedTuple):
    """A candidate, and the deployment that the engine placed it on."""

    candidate: Candidate
    choice: Choice

    @property
    def name(self) -> str:
        return self.candidate.model.name

    @property
    def deployment_key(self) -> tuple[str, str | None]:
        return self.name, self.choice.get("deployment")

    @property
    def max_inflight(self) -> int | None:
        return self.deployment.max_inflight if self.deployment else None

    @property
    def deployment(self) -> Deployment | None:
        return self.candidate.model.deployment(self.choice.get("deployment"))

    @property
    def may_reason(self) -> bool:
        model = self.candidate.model
        return (
            self.candidate.use_reasoning or bool(model.reasoning) or "reasoning" in (model.capabilities or ())
        )

    def budget_for(self, answer_tokens: int) -> int:
        """For a short answer of ours. Reasoning counts against the same budget, and would leave no room for it."""
        return answer_tokens + _REASONING_TOKENS * self.may_reason


@dataclass(frozen=True, slots=True)
class LooperInput:
    """All that a run may know. It can reach no model outside `pool` and `named`."""

    request: Request
    pool: Sequence[Member]
    named: Mapping[str, Member] = field(default_factory=dict)
    output_contract: str | None = None
    system_prompt: str | None = field(default=None, repr=False)
    system_prompt_mode: str | None = None
    paused: dict[str, Any] | None = field(default=None, repr=False)
    job_id: str = "job"
    now_s: float = 0.0
    rules: CallRules = NO_RULES
    route: str | None = None
    max_cost: float | None = None  # what is left of the tenant's budget

    def member(self, name: str) -> Member:
        # The pool comes first, since its entries carry the route's reasoning controls.
        member = next((member for member in self.pool if member.name == name), self.named.get(name))
        if member is None:
            raise LooperFailure("model_unavailable", f"{name} cannot serve this request.")
        return member

    def has(self, name: str) -> bool:
        return name in self.named or any(member.name == name for member in self.pool)


@dataclass(frozen=True, slots=True)
class ChatCall:
    """One chat completion that a looper wants."""

    role: str
    member: Member
    messages: list[Message] = field(repr=False)
    temperature: float | None = None
    max_tokens: int | None = None
    response_format: dict[str, Any] | None = field(default=None, repr=False)
    offers_tools: bool = False  # the request's
    top_logprobs: int | None = None  # 0 asks for the chosen tokens' alone
    reasoning_suffices: bool = False  # a reply with reasoning and no content is usable
    timeout_s: float | None = None  # shortens the endpoint's, and running out counts against the deployment


@dataclass(frozen=True, slots=True)
class Verification:
    """One question to an entailment verifier."""

    url: str = field(repr=False)
    body: dict[str, Any] = field(repr=False)
    timeout_s: float
    max_bytes: int | None = None
    role: str = "verifier"


@dataclass(frozen=True, slots=True)
class Round:
    """Calls that may run together. The looper is sent one reply for each, in the same order."""

    calls: Sequence[ChatCall | Verification]
    max_concurrent: int | None = None
    enough: int | None = None  # usable replies after which the rest are dropped
    timeout_s: float | None = None
    stop_on_error: bool = False


@dataclass(frozen=True, slots=True)
class Answer:
    """How a run ended. Each reply becomes one choice of the response."""

    replies: Sequence[Reply]
    reason: str = "answered"
    message: str = "The model answered."
    degraded: bool = False  # it is not the answer that the looper was set up to give
    trace: dict[str, Any] = field(default_factory=dict)
    intermediate: dict[str, Any] = field(
        default_factory=dict, repr=False
    )  # models' text, dropped if the result is too large
    paused: dict[str, Any] | None = field(default=None, repr=False)


class LooperFailure(Exception):
    """Ends a run without an answer. The message quotes no prompt and no reply."""

    def __init__(self, reason: str, message: str, trace: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.reason, self.trace = reason, trace or {}

    @classmethod
    def of(cls, reply: Reply, trace: dict[str, Any] | None = None) -> "LooperFailure":
        reason = reply.problem if reply.problem in _OUR_LIMITS else "call_failed"
        code = f" ({reply.error_code})" if reply.error_code else ""
        return cls(
            reason, f"The call to {reply.model or 'the verifier'} failed: {reply.problem}{code}.", trace
        )


_OUR_LIMITS = ("context_window", "call_limit", "token_limit", "job_timeout")
T = TypeVar("T")
Steps = Generator[Round, list[Reply], T]
Run = Steps[Answer]
Notes = Iterator[tuple[KeyPath, str]]
SettingsT = TypeVar("SettingsT", bound=Section)


def ask(call: ChatCall | Verification, timeout_s: float | None = None) -> Steps[Reply]:
    return (yield Round([call], timeout_s=timeout_s))[0]


def raise_first_failure(replies: Iterable[Reply]) -> None:
    for reply in replies:
        if reply.has_failed:
            raise LooperFailure.of(reply)


class BaseLooper(ABC, Generic[SettingsT]):
    name: ClassVar[str]  # its `algorithm.type`, which results repeat
    settings_model: ClassVar[type[Section]] = Section
    drops_tools: ClassVar[bool] = False

    def __init__(self, settings: SettingsT) -> None:
        self.settings = settings

    def faults(self, refs: Sequence[str], models: Mapping[str, Model]) -> Notes:
        """Rules that span several settings, as (path inside the block, what is wrong). `refs` can be empty."""
        return iter(())

    def warnings(self) -> Notes:
        return iter(())

    def named_models(self) -> Notes:
        """The models that the block itself names, each of which must pass the request's constraints."""
        return iter(())

    def can_run_without(self, absent: set[str], pool: set[str]) -> bool:
        """Whether a run can succeed with these named models absent, and these candidates at hand."""
        return not absent

    @property
    def has_verifier(self) -> bool:
        """Whether it sends text to a service that is no deployment."""
        return False

    def refusal(self, request: Request) -> str | None:
        """Why this request cannot run."""
        if not request.messages and not request.prompt:
            return "This route calls models, so the request needs messages or a prompt."
        return None

    @abstractmethod
    def run(self, inputs: LooperInput) -> Run: ...


Looper = BaseLooper[Any]
