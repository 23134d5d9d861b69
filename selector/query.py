"""The two things that every stage works on: the request's facts, and the options still open."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import NamedTuple

from selector.decision import Choice, Fallback, Quality
from selector.events import Request
from selector.jobs import Found
from selector.policy import Candidate, Price, Target
from selector.tables.affinity import Warmth
from selector.tables.deployments import DeploymentState, ModelState
from selector.tables.estimators import Estimator
from selector.tables.latency import Percentiles


class Seat(NamedTuple):
    """One candidate on one deployment, with the ways a decision writes that, made once."""

    state: DeploymentState
    target: Target
    choice: Choice
    as_same_model: Fallback
    as_other_model: Fallback


@dataclass(slots=True, eq=False)
class Option:
    """A candidate joined to its live tables, with those of its seats that are still allowed."""

    candidate: Candidate
    seats: tuple[Seat, ...]
    state: ModelState
    latency: Percentiles
    evidence: Quality
    # Copies of the candidate's fields, because rankers read them for every option of every request.
    label: str
    quality: float | None
    price: Price

    def health(self, now_s: float) -> float:
        """The recent share of calls that did not fail, on the best deployment."""
        return 1 - min(seat.state.health.error_rate(now_s) for seat in self.seats)

    def limited_to(self, seats: Sequence[Seat]) -> "Option":
        return self if len(seats) == len(self.seats) else replace(self, seats=tuple(seats))


@dataclass(slots=True)
class Query:
    request: Request
    now_s: float
    seed: int
    input_tokens: int
    # The caller's limit, which must fit, and the amount that is priced.
    output_budget: int | None
    output_tokens: int
    estimators: Mapping[str, Estimator]
    affinity_key: str | None = None
    warmth: Sequence[Warmth] = ()
    # Whether a job can be started, and what one found.
    can_wait: bool = False
    found: Found | None = None
    # Where the models that the algorithm names would be called. Those that may not be are absent.
    named: Mapping[str, Choice] | None = None

    def cached_tokens(self, option: Option) -> int | None:
        """How much of the prompt one of the option's deployments should hold, or None if it is cold."""
        for entry in self.warmth:
            if entry.cached_tokens is not None and any(seat.target[:2] == entry[:2] for seat in option.seats):
                return min(entry.cached_tokens, self.input_tokens)
        return None

    def cost(self, option: Option) -> float | None:
        cached_tokens = (self.cached_tokens(option) or 0) if self.warmth else 0
        return option.price.cost(self.input_tokens, self.output_tokens, cached_tokens)

    def costs(self, pool: Sequence[Option]) -> list[float | None]:
        """`cost` for each option, with the usual case spelt out because it runs for every request."""
        tokens_in, tokens_out = self.input_tokens, self.output_tokens
        if self.warmth or not tokens_in:
            return list(map(self.cost, pool))
        costs = []
        for option in pool:
            price = option.price
            if price.prompt is None or price.completion is None:
                costs.append(self.cost(option))
            else:
                costs.append((tokens_in * price.prompt + tokens_out * price.completion) / 1e6)
        return costs

    def cost_per_1m(self, option: Option) -> float | None:
        cost, tokens = self.cost(option), self.input_tokens + self.output_tokens
        # Rounded so that a rate equal to its ceiling is not pushed over it by the division.
        return round(cost * 1_000_000 / tokens, 9) if cost and tokens else cost

    def draw(self) -> float:
        """A number in (0, 1) fixed by the seed and the request id, so no request moves another's."""
        return unit_hash(f"{self.seed}:{self.request.request_id}")


def unit_hash(text: str) -> float:
    return ((int.from_bytes(blake2b(text.encode(), digest_size=8).digest()) >> 12) + 0.5) / 2**52
