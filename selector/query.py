"""The two things that every stage works on: the request's facts, and the options still open."""

from dataclasses import dataclass
from hashlib import blake2b

from selector.events import Request
from selector.policy import Candidate, Price
from selector.tables.latency import Percentiles
from selector.tables.state import DeploymentState, ModelState, Tables


@dataclass(slots=True, eq=False)
class Option:
    """A candidate joined to its live tables, with those of its deployments that are still allowed."""

    candidate: Candidate
    deployments: tuple[DeploymentState, ...]
    state: ModelState
    latency: Percentiles
    # Copies of the candidate's fields, because rankers read them for every option of every request.
    label: str
    quality: float | None
    price: Price

    @classmethod
    def bind(cls, candidate: Candidate, tables: Tables) -> "Option":
        model, evidence = candidate.model, candidate.evidence
        state = tables.models[model.name]
        return cls(
            candidate,
            tuple(state.deployments.values()),
            state,
            tables.latency.view(model.name, effort=candidate.effort, lora=candidate.lora),
            candidate.label,
            evidence.score if evidence else None,
            model.price,
        )


@dataclass(slots=True)
class Query:
    request: Request
    now_s: float
    seed: int
    input_tokens: int
    # The caller's limit, which must fit, and the amount that is priced.
    output_budget: int | None
    output_tokens: int

    def cost(self, option: Option) -> float | None:
        return option.price.cost(self.input_tokens, self.output_tokens)

    def cost_per_1m(self, option: Option) -> float | None:
        cost, tokens = self.cost(option), self.input_tokens + self.output_tokens
        # Rounded so that a rate equal to its ceiling is not pushed over it by the division.
        return round(cost * 1_000_000 / tokens, 9) if cost and tokens else cost

    def draw(self) -> float:
        """A number in [0, 1) fixed by the seed and the request id, so no request moves another's."""
        return unit_hash(f"{self.seed}:{self.request.request_id}")


def unit_hash(text: str) -> float:
    return (int.from_bytes(blake2b(text.encode(), digest_size=8).digest()) >> 11) / 2**53
