"""The contract between the engine and a selection algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Literal, TypeVar

from selector.algorithms.site import Site
from selector.config.evaluation import VersionedId
from selector.config.section import KeyPath, Section
from selector.decision import Prediction
from selector.policy import Gates
from selector.query import Option, Query, Seat
from selector.tables.estimators import Estimator


@dataclass(slots=True)
class Ranking:
    """An algorithm's verdict. Options left out of `order` take no part in any later stage."""

    order: Sequence[Option]
    scores: dict[str, float]
    reason: str
    message: str
    trace: dict[str, Any] | None = None
    # Options outside `order` that lost on latency alone, and that a probe may therefore visit.
    probeable: Sequence[Option] = ()
    # The winner's seats that the algorithm would accept, best first, if it has a view on deployments.
    favoured: Sequence[Seat] = ()
    # An algorithm that knows what is worth a probe names it, or None for nothing, and the engine only rations.
    plans_probes: bool = False
    probe: tuple[Option, Seat] | None = None
    predictions: dict[str, Prediction] | None = None
    contributions: dict[str, dict[str, float]] | None = None


class QualitySource(Section):
    """Which index a route reads its quality from."""

    index: VersionedId
    min_coverage: float = 0.0


SettingsT = TypeVar("SettingsT", bound=Section)


class BaseRanker(ABC, Generic[SettingsT]):
    """Ranks the candidates that passed every filter. `rank` is pure: it reads, and changes nothing."""

    settings_model: ClassVar[type[Section]] = Section
    default_probe_rate: ClassVar[float] = 0.0
    estimator_kind: ClassVar[type[Estimator] | None] = None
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

    def bind(self, site: Site) -> None:
        """Prepare for one route's candidates, once."""

    def faults(self) -> Iterator[tuple[KeyPath, str]]:
        """Rules that span several settings, as (path inside the block, what is wrong)."""
        return iter(())

    def warnings(self) -> Iterator[tuple[KeyPath, str]]:
        """Settings that are valid but are a trap once there are several candidates."""
        return iter(())

    def is_unmeasured(self, option: Option) -> bool:
        """Whether the algorithm cannot rank this option until it has been tried."""
        return False

    def merit(self, score: float | None) -> float:
        """A score as 0..1 with higher better, which is how session protection compares them."""
        return score or 0.0

    @abstractmethod
    def rank(self, pool: Sequence[Option], query: Query) -> Ranking: ...


Ranker = BaseRanker[Any]
