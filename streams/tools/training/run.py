"""One training run, from outcomes that are already split."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from selector.model.specs import Price
from selector.trained import Artifact, ArtifactError, read_artifact
from selector.trained.arrays import Floats
from selector.trained.format import write_artifact
from streams.errors import BadInput
from streams.tools.training.evaluation import Costs, TokenCosts, best_single
from streams.tools.training.features import embed
from streams.tools.training.outcomes import Outcomes
from streams.tools.training.prices import input_rate
from streams.tools.training.progress import Track
from streams.tools.training.report import HeldOut, Savings
from streams.tools.training.sizes import Tariff, sizes_of, tariff_of
from streams.tools.training.tradeoff import Goal
from streams.tools.training.validation import Tuned, tune


@dataclass(frozen=True)
class Trained:
    artifact: Artifact
    tuned: Tuned
    meets_goal: bool  # on the validation rows

    def summary(self) -> dict[str, Any]:
        return {
            "settings": self.tuned.settings,
            "validation_error": self.tuned.error,
            "cost_weight": self.artifact.cost_weight,
            "meets_goal": self.meets_goal,
        }


@dataclass(frozen=True)
class Run:
    selectors: dict[str, Trained]
    kept: Trained
    content: bytes
    held_out: HeldOut
    savings: Savings  # of the kept selector


@dataclass(frozen=True)
class Pricing:
    prices: Sequence[Price] | None = None  # for each label
    goal: Goal = field(default_factory=Goal)
    output_tokens: float | None = None  # for models whose rows give none


def with_costs(artifact: Artifact, prices: Sequence[Price] | None, tariff: Tariff | None) -> Artifact:
    if tariff is None:
        return replace(artifact, costs=tuple(map(input_rate, prices)) if prices else None)
    shares = tuple(tariff.input_shares.tolist()) if artifact.size_scale else None
    return replace(artifact, costs=tuple(tariff.mean_costs.tolist()), input_shares=shares)


def costs_of(artifact: Artifact, tariff: Tariff | None, outcomes: Outcomes, sizes: Floats) -> Costs:
    if tariff is None:
        return artifact.costs
    return TokenCosts(tariff.mean_costs.max(), artifact.costs_for(sizes), tariff.billed(outcomes, sizes))


def run(
    train: Outcomes,
    test: Outcomes,
    algorithms: Sequence[str],
    pricing: Pricing,
    uses_size: bool,
    encoder_name: str | None,
    seed: int,
    track: Track,
) -> Run:
    sizes, test_sizes = sizes_of(train.prompts), sizes_of(test.prompts)
    tariff = tariff_of(train, sizes, pricing.prices, pricing.output_tokens) if pricing.prices else None
    embeddings, encoder = embed(train.prompts + test.prompts, encoder_name, track)
    best, selectors = best_single(train.scores), {}
    for algorithm in algorithms:
        tuned = tune(
            algorithm,
            train.labels,
            embeddings[: len(train)],
            train.scores,
            seed,
            track,
            sizes if uses_size else None,
        )
        artifact, validated = with_costs(tuned.artifact, pricing.prices, tariff), len(tuned.scores)
        costs = costs_of(artifact, tariff, train.take(range(validated)), sizes[:validated])
        weight, meets_goal = pricing.goal.weight(tuned.expected, tuned.scores, costs, best, seed)
        artifact = replace(
            artifact,
            cost_weight=weight,
            encoder=encoder.name if encoder else None,
            encoder_digest=encoder.digest if encoder else None,
        )
        selectors[algorithm] = Trained(artifact, tuned, meets_goal)
    kept = min(selectors.values(), key=lambda each: (not each.meets_goal, each.tuned.error))
    content = write_artifact(
        kept.artifact, {"prompts": len(train), "seed": seed, "settings": kept.tuned.settings}
    )
    try:
        # The report is then of the very file that the worker will load.
        kept = replace(kept, artifact=read_artifact(content))
    except ArtifactError as problem:
        raise BadInput(f"A worker could not load the result: {problem}.") from None
    selectors[kept.artifact.algorithm] = kept
    costs = costs_of(kept.artifact, tariff, test, test_sizes)
    held_out = HeldOut(train.labels, costs, embeddings[len(train) :], test.scores, best, seed, test_sizes)
    # The weak model of APGR is the cheapest of the others, or without prices the worst.
    order = kept.artifact.costs or np.nanmean(train.scores, axis=0).tolist()
    weak = min((column for column in range(len(order)) if column != best), key=order.__getitem__)
    return Run(selectors, kept, content, held_out, held_out.savings(kept.artifact, weak))
