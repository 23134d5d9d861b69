"""A simulation's results as one HTML file that needs nothing beside it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, ScalarFormatter

from selector.analysis.simulation.run import Result
from selector.analysis.simulation.scenario import Scenario
from streams.tools.html import Table, page

_COLUMNS = {
    "router": ("Router", "{}"),
    "miss_rate": ("Missed", "{:.2%}"),
    "failed": ("Failed", "{}"),
    "refused": ("Refused", "{}"),
    "ttft_p50_ms": ("TTFT p50", "{:,.0f} ms"),
    "ttft_p95_ms": ("TTFT p95", "{:,.0f} ms"),
    "ttft_p99_ms": ("TTFT p99", "{:,.0f} ms"),
    "cached_share": ("Cached", "{:.1%}"),
    "cost_per_1k_calls": ("Cost / 1,000 calls", "{:.3f}"),
}
_BINS = 60
# Past the ten colours, each further ten names get a hatching of their own.
_HATCHES = ("", "///", "...", "xxx", "\\\\\\", "ooo", "---", "|||")
_LEGEND_CHARACTERS = 110  # what fits across a figure
_LEGEND_ROW_INCHES = 0.2
ALL_SEEING = (
    "The all-seeing router knows every queue, cache and incident, and takes the quickest start for each call."
    " It is a yardstick that no real router can be."
)


def table(summaries: Sequence[dict[str, Any]]) -> tuple[list[str], list[list[str]]]:
    """Titles and rows. The cached share has a column only where servers have caches."""
    keys = [key for key in _COLUMNS if key != "cached_share" or any(key in each for each in summaries)]
    rows = [
        [_COLUMNS[key][1].format(each[key]) if key in each else "unknown" for key in keys]
        for each in summaries
    ]
    return [_COLUMNS[key][0] for key in keys], rows


def report(scenario: Scenario, results: Sequence[Result], seed: int) -> str:
    about = (
        f"This is a simulation, not a measurement: {len(results[0].requests):,} requests, seed {seed}. A miss is a"
        f" failure, a refusal, or a first token later than {scenario.miss_ttft_ms:,.0f} ms. Each router learnt only"
        " from its own calls, once they ended."
    )
    summaries = [result.summary() for result in results]
    if any("cached_share" in each for each in summaries):
        about += " Cached is the share of prompt tokens that servers read from their caches."
    drawings = {
        "Time to first token": _distribution,
        "Shares over time": shares,
        "Cost against misses": _cost,
    }
    return page(
        scenario.name,
        [about, *([ALL_SEEING] if any(result.name == "all-seeing" for result in results) else [])],
        table(summaries),
        {title: partial(draw, scenario, results) for title, draw in drawings.items()},
        appendix=[
            (f"Where {each.name} sent the requests", _served(each, *_names(scenario, results)))
            for each in results
        ],
    )


def _names(scenario: Scenario, results: Sequence[Result]) -> tuple[list[str], Callable[[Any], str | None]]:
    """The models, or the deployments where there is only one model, and which of them a request went to."""
    models = list(dict.fromkeys(provider.model for provider in scenario.providers))
    deployments = {each.deployment for result in results for each in result.requests if each.deployment}
    if len(models) == 1 and len(deployments) > 1:
        return sorted(deployments), attrgetter("deployment")
    return models, attrgetter("model")


def _served(result: Result, names: Sequence[str], name_of: Callable[[Any], str | None]) -> Table:
    ttfts_ms: defaultdict[str | None, list[float | None]] = defaultdict(list)
    for each in result.requests:
        ttfts_ms[name_of(each)].append(each.ttft_ms)
    rows = []
    for name in names:
        sent, known = len(ttfts_ms[name]), [ms for ms in ttfts_ms[name] if ms is not None]
        latencies = [f"{np.percentile(known, p):,.0f} ms" if known else "unknown" for p in (50, 95)]
        rows.append([name, f"{sent / len(result.requests):.1%}", str(sent - len(known)), *latencies])
    return ["Sent to", "Share", "Failed", "TTFT p50", "TTFT p95"], rows


def _distribution(scenario: Scenario, results: Sequence[Result]) -> Figure:
    figure = Figure((9, 3.8), layout="constrained")
    axes = figure.subplots()
    for result in results:
        ttfts_ms = np.sort([each.ttft_ms for each in result.requests if each.ttft_ms])
        axes.step(ttfts_ms, 1 - np.arange(len(ttfts_ms)) / len(result.requests), label=result.name)
    axes.axvline(scenario.miss_ttft_ms, color="grey", linestyle=":", label="target")
    axes.set(
        xscale="log", yscale="log", xlabel="TTFT, ms", ylabel="requests at least this slow, failures included"
    )
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=1))
    axes.tick_params(which="minor", labelleft=False, labelbottom=False)
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def shares(scenario: Scenario, results: Sequence[Result]) -> Figure:
    names, name_of = _names(scenario, results)
    labels = [*names, "missed"]
    legend_columns = max(1, _LEGEND_CHARACTERS // (max(map(len, labels)) + 10))
    legend_inches = _LEGEND_ROW_INCHES * (len(labels) // legend_columns + 1)
    end_s = max(results[0].requests[-1].at_s, 1.0)
    edges = np.linspace(0, end_s, _BINS + 1)
    middles = (edges[1:] + edges[:-1]) / 2
    heights = [0.22 * max(1, len(scenario.incidents)), *[1.3] * len(results)]
    figure = Figure((9, sum(heights) + 0.7 + legend_inches), layout="constrained")
    strip, *panels = figure.subplots(len(heights), sharex=True, height_ratios=heights)
    strip.set_axis_off()
    for row, incident in enumerate(scenario.incidents):
        strip.barh(-row, min(incident.to_s, end_s) - incident.from_s, left=incident.from_s, color="#ddd")
        where = "/".join(filter(None, (incident.model, incident.deployment)))
        strip.text(incident.from_s, -row, f" {where}: {incident.kind}", va="center", clip_on=True)
    for axes, result in zip(panels, results, strict=True):
        totals = np.maximum(1, np.histogram([each.at_s for each in result.requests], edges)[0])
        counts = [
            np.histogram([each.at_s for each in result.requests if name_of(each) == n], edges)[0]
            for n in names
        ]
        areas = axes.stackplot(middles, np.array(counts) / totals, alpha=0.6)
        for n, area in enumerate(areas):
            area.set(facecolor=colormaps["tab10"](n % 10), hatch=_HATCHES[n // 10 % len(_HATCHES)])
        missed = np.histogram([each.at_s for each in result.requests if each.missed], edges)[0]
        lines = axes.plot(middles, missed / totals, color="black", linewidth=1.3)
        for edge_s in (edge for incident in scenario.incidents for edge in (incident.from_s, incident.to_s)):
            axes.axvline(edge_s, color="black", linestyle=":", linewidth=0.8)
        axes.set(xlim=(0, end_s), ylim=(0, 1))
        axes.set_title(f"{result.name}: {result.summary()['miss_rate']:.1%} missed", loc="left", fontsize=10)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    panels[-1].set_xlabel("simulated seconds")
    figure.legend([*areas, *lines], labels, loc="outside lower center", ncols=legend_columns, frameon=False)
    return figure


def _cost(scenario: Scenario, results: Sequence[Result]) -> Figure:
    figure = Figure((9, 3.5), layout="constrained")
    axes = figure.subplots()
    summaries = [result.summary() for result in results]
    for n, summary in enumerate(summaries):
        if "cost_per_1k_calls" in summary:
            axes.scatter(
                summary["cost_per_1k_calls"],
                summary["miss_rate"],
                s=60,
                color=f"C{n}",
                label=summary["router"],
                clip_on=False,
            )
    if axes.collections:
        figure.legend(loc="outside right upper", frameon=False)
    else:
        axes.text(0.5, 0.5, "Cost is unknown: a model that served traffic has no price.", ha="center")
    axes.set(xlabel="cost of 1,000 successful calls", ylabel="missed", ylim=(0, None))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure
