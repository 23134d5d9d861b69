"""The contract between the engine and a selection algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Literal, TypeVar

from selector.algorithms.binding import BindContext
from selector.algorithms.context import Endpoint, LiveCandidate, RoutingContext
from selector.model.decision import RankingEvidence
from selector.model.specs import Gates
from selector.quality.schema import VersionedId
from selector.schema.section import KeyPath, Section
from selector.tables.estimators import Estimator

MAX_RANKED_POOLS = 256  # of one ranker, which routes with the same settings share


@dataclass(slots=True)
class Ranking:
    """What an algorithm returns. Candidates left out of `order` take no part in any later stage."""

    order: Sequence[LiveCandidate]
    scores: dict[str, float]
    reason: str
    message: str
    evidence: RankingEvidence | None = None
    # Candidates that a probe may visit beside those in `order`. With `plans_probes`, the only ones that it may.
    probes: Sequence[LiveCandidate] = ()
    # The winner's endpoints that the algorithm would accept, best first, if it ranks deployments too.
    favoured: Sequence[Endpoint] = ()
    favoured_by: str = "predicted"  # the `deployment_reason` when one of them is taken
    # Set by adaptation, whose scores session protection then compares in place of the algorithm's.
    merits: dict[str, float] | None = None


class QualitySource(Section):
    """Which index a route reads its quality from."""

    index: VersionedId
    """This is the id of the quality index to read, such as `vllm-sr/coding@1.0.0` or one from
    `evaluation.indices`."""
    min_coverage: float = 0.0


SettingsT = TypeVar("SettingsT", bound=Section)


class BaseRanker(ABC, Generic[SettingsT]):
    """Ranks the candidates that passed every filter. `rank` is pure: it reads, and changes nothing."""

    settings_model: ClassVar[type[Section]] = Section
    default_probe_rate: ClassVar[float] = 0.0
    plans_probes: ClassVar[bool] = False
    # Whether it estimates how many calls a deployment takes, and so need not sit out a 429 that meant "full".
    learns_slots: ClassVar[bool] = False
    # Whether its route hashes prompts, and remembers where each went. `algorithm.prefix_cache` sets it.
    follows_prefixes: bool = False
    # Chooses among the winner's deployments by their caches, for an algorithm that cannot.
    placer: "BaseRanker[Any] | None" = None
    # Whether speed or load can decide between models, so that one which only refuses calls could win by them.
    compares_telemetry: bool = False
    # What it learns from: an estimator that follows the calls, and `feedback` events.
    estimator_kind: type[Estimator] | None = None
    uses_feedback: ClassVar[bool] = False
    is_experimental: ClassVar[bool] = False

    # What the engine needs to know in order to filter and explain on the algorithm's behalf.
    gates: Gates | None = None
    quality: QualitySource | None = None
    on_no_candidates: Literal["cheapest", "first", "fail"] = "cheapest"
    expected_output_tokens: int | None = None
    ttft_percentile: int = 95
    tpot_percentile: int = 95
    # The slow work that a ranking may wait for: encoding the request's text, or asking this model.
    encoder: str | None = None
    helper: str | None = None
    # Whatever `bind` read that can change a ranking, as plain data. It becomes part of `policy_version`.
    identity: object = None

    def __init__(self, settings: SettingsT) -> None:
        self.settings = settings

    def bind(self, binding: BindContext) -> None:
        """Prepare for one route's candidates, once."""

    def faults(self) -> Iterator[tuple[KeyPath, str]]:
        """Rules that span several settings, as (path inside the block, what is wrong)."""
        return iter(())

    def warnings(self) -> Iterator[tuple[KeyPath, str]]:
        """Settings that are valid but are unlikely to do what was meant once there are several candidates."""
        return iter(())

    def is_unmeasured(self, candidate: LiveCandidate) -> bool:
        """Whether the algorithm cannot rank this candidate until it has been tried."""
        return False

    def merit(self, score: float | None) -> float:
        """A score as 0..1 with higher better, which is how session protection compares them."""
        return score or 0.0

    @abstractmethod
    def rank(self, pool: Sequence[LiveCandidate], context: RoutingContext) -> Ranking: ...


Ranker = BaseRanker[Any]
