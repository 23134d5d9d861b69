"""The `multi_factor` block, and the rules between its keys."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from selector.algorithms.base import QualitySource
from selector.schema.section import Count, Fraction, KeyPath, NonNegative, Percentile, Section

Factor = Literal["quality", "latency", "cost", "load"]


class Priority(Section):
    factor: Factor
    """This is the factor that this stage compares."""
    tolerance: Fraction = 0.0
    """The stage keeps the candidates that are within this share of the best value."""


class Objective(Section):
    strategy: Literal["weighted", "lexicographic"] = "weighted"
    """`weighted` adds the factors up by their weights. `lexicographic` applies them one after another."""
    priorities: list[Priority] = Field(default_factory=list)
    """These are the stages of a `lexicographic` objective, with the most important first."""


class Weights(Section):
    quality: NonNegative = 0.0
    """This is the weight of a high quality score."""
    latency: NonNegative = 0.0
    """This is the weight of a low measured latency."""
    cost: NonNegative = 0.0
    """This is the weight of a low cost for this request."""
    load: NonNegative = 0.0
    """This is the weight of having few calls in flight."""
    health: NonNegative = 0.0
    """This is the weight of the recent share of calls that did not fail."""
    cache_affinity: NonNegative = 0.0
    """This is the weight of having the request's prefix in a cache."""


class Quality(QualitySource):
    on_missing: Literal["exclude", "disable_quality"] = "exclude"
    """`exclude` rejects a candidate that has no score. `disable_quality` keeps it, and leaves quality out for
    all candidates."""
    min_coverage: Fraction = 0.0
    """A score counts only if the model has results for at least this share of the index's weight."""
    min_score: float | None = None
    """This is the quality floor, on the index's scale. A candidate with a lower score is rejected."""


class Slo(Section):
    """0 means off."""

    max_tpot_ms: NonNegative = 0.0
    """A candidate whose time for each output token is above this is rejected. With 0 there is no ceiling."""
    max_ttft_ms: NonNegative = 0.0
    """A candidate whose time to the first token is above this is rejected. With 0 there is no ceiling."""
    max_cost_per_1m: NonNegative = 0.0
    """A candidate whose price for a million of this request's tokens is above this is rejected. With 0 there
    is no ceiling."""
    max_inflight: Annotated[int, Field(ge=0)] = 0
    """A model with more calls in flight than this is rejected. With 0 there is no ceiling."""


class MultiFactorSettings(Section):
    objective: Objective = Objective()
    """This says how the factors are combined."""
    weights: Weights | None = None
    """This says how much each factor counts. Without any weights, quality, latency, cost and load count
    equally."""
    quality: Quality | None = None
    """This says where quality scores come from. Without this block, they are the cards' `quality_score`, or
    the built-in intelligence index if that covers more candidates."""
    slo: Slo = Slo()
    """These are ceilings that a candidate must keep to. A value that is equal to its ceiling, or unknown,
    passes."""
    latency_percentile: Percentile = 95
    """This is the percentile of latency that the score and the ceilings use."""
    latency_metric: Literal["ttft", "tpot", "total"] | None = None
    """This says which latency is compared. Without this key it is TPOT, or TTFT where no TPOT is known."""
    normalization: Literal["min_max", "ratio"] = "min_max"
    """`min_max` scales each factor from the worst candidate to the best. `ratio` compares each value with the
    best, so that a small difference counts for little."""
    on_no_candidates: Literal["cheapest", "first", "fail"] = "cheapest"
    """This says what happens when no candidate meets the floor and the ceilings: the cheapest or the first is
    taken, or the request is refused."""
    expected_output_tokens: Count | None = None
    """This is the length of reply that is priced when the request gives no `max_output_tokens`."""

    def shares(self) -> dict[str, float]:
        """The weights above 0, scaled to sum to one. With none, the four classic factors are equal."""
        weights = {factor: weight for factor, weight in self.weights or () if weight}
        weights = weights or dict.fromkeys(("quality", "latency", "cost", "load"), 1.0)
        largest = max(weights.values())  # dividing by it first keeps the sum finite
        total = sum(weight / largest for weight in weights.values())
        return {factor: weight / largest / total for factor, weight in weights.items()}

    def faults(self) -> Iterator[tuple[KeyPath, str]]:
        priorities = self.objective.priorities
        if self.objective.strategy == "lexicographic":
            if not priorities:
                yield ("objective", "priorities"), "is required for a lexicographic objective"
            if self.weights is not None:
                yield ("weights",), "cannot be combined with a lexicographic objective"
        elif priorities:
            yield ("objective", "priorities"), "needs strategy: lexicographic"
        for position, priority in enumerate(priorities):
            if any(earlier.factor == priority.factor for earlier in priorities[:position]):
                yield (
                    ("objective", "priorities", position, "factor"),
                    f"{priority.factor} may appear only once",
                )
        if self.quality and self.quality.min_score is not None and self.quality.on_missing != "exclude":
            yield ("quality", "min_score"), "requires on_missing: exclude"
