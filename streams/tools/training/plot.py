"""The held-out results as a picture."""

import warnings
from collections.abc import Sequence
from io import BytesIO
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from selector.trained import Artifact
from streams.tools.html import STYLE
from streams.tools.training.evaluation import Estimate, always
from streams.tools.training.report import HeldOut, ReportRow
from streams.tools.training.tradeoff import frontier

_MAX_NAMED = 12
_NAME_CHARACTERS = 48


def plot(
    held_out: HeldOut,
    kept: Artifact,
    selectors: Sequence[ReportRow],
    baselines: Sequence[ReportRow],
    kind: str,
) -> bytes:
    """`kind` is png, svg or pdf."""
    # Rings of different sizes, because selectors that choose alike lie on one point.
    looks: list[tuple[ReportRow, dict[str, Any]]] = [
        *(
            (line, {"color": f"C{n}", "marker": "o", "markersize": 12 - 2.5 * n, "fillstyle": "none"})
            for n, line in enumerate(selectors)
        ),
        *((line, {"color": "black", "marker": mark}) for line, mark in zip(baselines, "sx*", strict=True)),
    ]
    with rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((9, 4.8), layout="constrained")
        axes = figure.subplots()
        axes.set_title(f"{len(held_out.scores):,} held-out prompts, with 95% intervals", loc="left")
        if held_out.costs is None:
            _quality_alone(axes, looks)
        else:
            _against_cost(axes, looks, held_out, kept)
            figure.legend(loc="outside right upper", frameon=False)
        figure.savefig(image := BytesIO(), format=kind, dpi=130)
    return image.getvalue()


def _short(name: str) -> str:
    return name if len(name) <= _NAME_CHARACTERS else name[: _NAME_CHARACTERS - 1] + "…"


def _reach(estimate: Estimate) -> list[list[float]]:
    return [[max(0.0, estimate.value - estimate.low)], [max(0.0, estimate.high - estimate.value)]]


def _quality_alone(axes: Axes, looks: Sequence[tuple[ReportRow, dict[str, Any]]]) -> None:
    for row, (line, look) in enumerate(looks):
        if line.quality:
            axes.errorbar(line.quality.value, row, xerr=_reach(line.quality), **look)
    axes.set_yticks(range(len(looks)), [_short(line.name) for line, _ in looks])
    axes.set(xlabel="mean score (no prices were given)", ylim=(len(looks) - 0.5, -0.5))


def _against_cost(
    axes: Axes,
    looks: Sequence[tuple[ReportRow, dict[str, Any]]],
    held_out: HeldOut,
    kept: Artifact,
) -> None:
    scores = held_out.scores
    points = frontier(held_out.expected(kept), scores, held_out.costs)
    costs = [always(column, scores).cost(held_out.costs).of() for column in range(len(held_out.labels))]
    color = next(look["color"] for line, look in looks if line.name == kept.algorithm)
    curve = [point.cost for point in points], [point.quality for point in points]
    axes.plot(*curve, color=color, alpha=0.5, label=f"{kept.algorithm} at every cost weight")
    means = [always(column, scores).quality(scores).of() for column in range(len(costs))]
    axes.scatter(costs, means, s=14, color="grey", label="one model alone")
    if len(costs) <= _MAX_NAMED:
        for label, cost, mean in zip(held_out.labels, costs, means, strict=True):
            if label == held_out.labels[held_out.best]:
                continue  # the legend names it, and the selectors lie where its name would
            side = -1 if cost > max(costs) / 2 else 1
            axes.annotate(
                _short(label),
                (cost, mean),
                (6 * side, -3),
                textcoords="offset points",
                ha="left" if side > 0 else "right",
                color="grey",
                fontsize=7,
            )
    for line, look in looks:
        if line.quality and line.cost:
            name = f"{line.name} (kept)" if line.name == kept.algorithm else _short(line.name)
            reach: dict[str, Any] = {"xerr": _reach(line.cost), "yerr": _reach(line.quality)}
            axes.errorbar(line.cost.value, line.quality.value, linewidth=0.8, label=name, **reach, **look)
    axes.set(xlabel=f"mean cost, {held_out.cost_unit}", ylabel="mean score", xlim=(0, None))
