"""What every stage and algorithm works on: the request's facts, and the candidates that are still allowed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import groupby
from typing import NamedTuple, TypeVar, cast

from selector.model.decision import Choice, Fallback, Quality
from selector.model.events import Request
from selector.model.jobs import JobOutput
from selector.model.size import Size
from selector.model.specs import Candidate, Price, Target
from selector.model.tenants import Restrictions
from selector.tables.affinity import CachedPrefix
from selector.tables.deployments import DeploymentState, ModelState
from selector.tables.estimators import Estimator
from selector.tables.feedback import FeedbackStore
from selector.tables.latency import Percentiles
from selector.tables.prefixes import Match, Prompt
from selector.tables.state import Tables

EstimatorT = TypeVar("EstimatorT", bound=Estimator)


@dataclass(slots=True, eq=False)
class Endpoint:
    """One candidate on one deployment. The dicts are what a decision says of it, and are built once."""

    state: DeploymentState
    target: Target
    choice: Choice
    as_same_model: Fallback
    as_other_model: Fallback


class Tier(NamedTuple):
    """Endpoints of one candidate that have the same priority, in the order of the policy."""

    endpoints: tuple[Endpoint, ...]
    is_even: bool  # whether their weights are equal


def tiers_of(endpoints: Sequence[Endpoint]) -> list[Tier]:
    """Highest priority first. A deployment of weight 0 is drained: it serves only when no other can."""

    def standing(endpoint: Endpoint) -> tuple[bool, int]:
        return endpoint.state.spec.weight > 0, endpoint.state.spec.priority

    groups = [tuple(group) for _, group in groupby(sorted(endpoints, key=standing, reverse=True), standing)]
    return [Tier(group, len({each.state.spec.weight for each in group}) == 1) for group in groups]


@dataclass(slots=True, eq=False)
class LiveCandidate:
    """A candidate joined to its live tables, with those of its endpoints that are still allowed."""

    spec: Candidate
    endpoints: tuple[Endpoint, ...]
    state: ModelState
    latency: Percentiles
    evidence: Quality
    # Copies of the candidate's fields, because rankers read them for every candidate of every request.
    label: str
    quality: float | None
    price: Price
    _tiers: list[Tier] | None = None

    def tiers(self) -> list[Tier]:
        if self._tiers is None:
            self._tiers = tiers_of(self.endpoints)
        return self._tiers

    def health(self, now_s: float) -> float:
        """The recent share of calls that did not fail, on the best deployment."""
        return 1 - min(endpoint.state.health.error_rate(now_s) for endpoint in self.endpoints)

    def limited_to(self, endpoints: Sequence[Endpoint]) -> "LiveCandidate":
        if len(endpoints) == len(self.endpoints):
            return self
        return LiveCandidate(
            self.spec,
            tuple(endpoints),
            self.state,
            self.latency,
            self.evidence,
            self.label,
            self.quality,
            self.price,
        )


@dataclass(slots=True)
class RoutingContext:
    """One request as the stages see it. They read `tables`, and only the last stage changes them."""

    request: Request
    now_s: float
    seed: int
    input_tokens: int
    # The caller's limit, which must fit, and the amount that is priced.
    output_budget: int | None
    output_tokens: int
    tables: Tables
    is_explained: bool = False  # whether the decision gives the evidence for every candidate
    affinity_key: str | None = None
    session_key: str | None = None  # set when a session is protected
    cached_prefixes: Sequence[CachedPrefix] = ()
    # Whether a job can be started, and the output of one that has run.
    can_wait: bool = False
    job_output: JobOutput | None = None
    # Where the models that the algorithm names would be called. Those that may not be are absent.
    named: Mapping[str, Choice] | None = None
    # Set when the size is an estimate. `input_tokens` is then its likely value.
    size: Size | None = None
    restrictions: Restrictions | None = None  # set when the policy declares the request's tenant
    # Set when the route follows prefix caches, and the request has a prompt or hashes.
    prompt: Prompt | None = None
    queue: str | None = None  # set for work that waits when there is no capacity

    def estimator(self, kind: type[EstimatorT]) -> EstimatorT:
        """For an algorithm whose `estimator_kind` this is."""
        return self.tables.estimators[kind.checkpoint_key]  # type: ignore[return-value]

    @property
    def feedback(self) -> FeedbackStore:
        """For an algorithm that sets `uses_feedback`."""
        return cast(FeedbackStore, self.tables.feedback)

    def match(self, endpoint: Endpoint) -> Match:
        """For a context with a `prompt`."""
        prompt, label, lora = self.prompt, endpoint.state.label, endpoint.target.lora
        assert prompt is not None
        return prompt.matches.get((label, lora)) or self.tables.prefixes.match(
            prompt, label, lora, self.now_s
        )

    def cached_tokens(self, candidate: LiveCandidate) -> int | None:
        """How much of the prompt one of the candidate's deployments should hold, or None if it is cold."""
        if self.prompt:
            return max([self.match(endpoint).tokens for endpoint in candidate.endpoints]) or None
        for entry in self.cached_prefixes:
            if entry.cached_tokens is not None and any(
                endpoint.target[:2] == entry[:2] for endpoint in candidate.endpoints
            ):
                return min(entry.cached_tokens, self.input_tokens)
        return None

    def cost(self, candidate: LiveCandidate) -> float | None:
        price, read, written = candidate.price, 0, 0
        if self.cached_prefixes or (self.prompt and (price.cached_input is not None or price.tiers)):
            read = self.cached_tokens(candidate) or 0
        if self.prompt and price.cache_write is not None:
            # Writing costs extra only where callers ask for it, which shows in the completions.
            caches = (self.tables.prefixes.caches.get(each.state.label) for each in candidate.endpoints)
            written = (
                self.input_tokens - read if any(cache and cache.reports_writes for cache in caches) else 0
            )
        return price.cost(self.input_tokens, self.output_tokens, read, written)

    def costs(self, pool: Sequence[LiveCandidate]) -> list[float | None]:
        if self.cached_prefixes or self.prompt:
            return list(map(self.cost, pool))
        input_tokens, output_tokens, costs = self.input_tokens, self.output_tokens, []
        for candidate in pool:
            price = candidate.price
            if price.tiers or not input_tokens or price.prompt is None or price.completion is None:
                costs.append(price.cost(input_tokens, output_tokens))
            else:  # the usual case is worked out here, because a call for each candidate costs as much again
                costs.append((input_tokens * price.prompt + output_tokens * price.completion) / 1e6)
        return costs

    def cost_per_1m(self, candidate: LiveCandidate) -> float | None:
        cost, tokens = self.cost(candidate), self.input_tokens + self.output_tokens
        # Rounded so that a rate equal to its ceiling is not pushed over it by the division.
        return round(cost * 1_000_000 / tokens, 9) if cost and tokens else cost

    def draw(self) -> float:
        """A number in (0, 1) fixed by the seed and the request id, so no request moves another's."""
        return unit_hash(f"{self.seed}:{self.request.request_id}")


def unit_hash(text: str) -> float:
    return ((int.from_bytes(blake2b(text.encode(), digest_size=8).digest()) >> 12) + 0.5) / 2**52
