"""How trained selectors do on the held-out prompts, beside the simple ways of choosing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from selector.trained import Artifact
from selector.trained.arrays import Floats
from streams.tools.training import evaluation
from streams.tools.training.evaluation import Choices, Costs, Estimate, Mean, TokenCosts
from streams.tools.training.tradeoff import matched_cost
from streams.tools.training.validation import predictions

HEADER = ("Choice", "Quality", "Against best single", "Cost")


@dataclass(frozen=True)
class ReportRow:
    name: str
    quality: Estimate | None
    gain: Estimate | None  # over the best single model, on the same prompts
    cost: Estimate | None
    shares: dict[str, float]

    def cells(self) -> list[str]:
        return [self.name, spell(self.quality, ".3f"), spell(self.gain, "+.3f"), spell(self.cost, "#.3g")]

    def summary(self) -> dict[str, Any]:
        figures = {"quality": self.quality, "gain": self.gain, "cost": self.cost}
        known = {key: value and value._asdict() for key, value in figures.items()}
        return {"name": self.name, **known, "shares": self.shares}


@dataclass(frozen=True)
class Savings:
    """What one selector can do over all cost weights."""

    weak: str
    strong: str
    apgr: Estimate | None
    matched_cost: float | None  # as a share of the strong model's

    def summary(self) -> dict[str, Any]:
        apgr = self.apgr and self.apgr._asdict() | {"weak": self.weak, "strong": self.strong}
        return {"apgr": apgr, "cost_at_matched_quality": self.matched_cost}


def spell(estimate: Estimate | None, form: str) -> str:
    if estimate is None:
        return "unknown"
    value, low, high = (format(each, form) for each in estimate)
    return value if low == high else f"{value} ({low} to {high})"


@dataclass(frozen=True)
class HeldOut:
    labels: Sequence[str]
    costs: Costs
    embeddings: Floats
    scores: Floats
    best: int  # the best single model's column, chosen on the training part as a user would have to
    seed: int
    sizes: Floats | None = None

    @property
    def cost_unit(self) -> str:
        return "per 1,000 requests" if isinstance(self.costs, TokenCosts) else "per million input tokens"

    def expected(self, artifact: Artifact) -> Floats:
        return predictions(artifact, self.embeddings, self.sizes)

    def savings(self, artifact: Artifact, weak: int) -> Savings:
        expected, strong = self.expected(artifact), self.best
        preference, gains = (table[:, strong] - table[:, weak] for table in (expected, self.scores))
        return Savings(
            self.labels[weak],
            self.labels[strong],
            evaluation.apgr_estimate(preference, gains, self.seed),
            matched_cost(expected, self.scores, self.costs, strong),
        )

    def line(self, name: str, choices: Choices, quality: Mean | None = None) -> ReportRow:
        quality = quality or choices.quality(self.scores)
        single = evaluation.always(self.best, self.scores).quality(self.scores)
        counts = choices.shares.sum(axis=0)
        return ReportRow(
            name,
            quality.estimate(self.seed),
            quality.estimate(self.seed, less=single),
            choices.cost(self.costs).estimate(self.seed),
            {label: float(n / counts.sum()) for label, n in zip(self.labels, counts, strict=True) if n},
        )

    def selectors(self, artifacts: Mapping[str, Artifact]) -> list[ReportRow]:
        return [
            self.line(name, evaluation.chosen(self.expected(each), self.costs, each.cost_weight))
            for name, each in artifacts.items()
        ]

    def baselines(self) -> list[ReportRow]:
        return [
            self.line(f"best single: {self.labels[self.best]}", evaluation.always(self.best, self.scores)),
            self.line("random", evaluation.at_random(self.scores)),
            self.line("oracle", *evaluation.oracle(self.scores, self.costs)),
        ]
