"""TTFT on eight simulated servers with finite caches, beside the routers that are made for them.

    python -m benchmarks caches             # every router on the held-out parts: the figures to publish
    python -m benchmarks.caches adaptive    # only `adaptive`, on the tuning parts: the one to tune by
    python -m benchmarks.caches grid        # tunes the baselines on the tuning parts, and rewrites caches_tuned.json

The last two take `--only light` for the workloads whose names hold that text.
"""

import json
from itertools import product
from pathlib import Path
from statistics import mean, median, quantiles

import click

from benchmarks.cache_workloads import WORKLOADS, policy, workload
from selector.analysis.simulation.baselines import LeastBusy
from selector.analysis.simulation.cache_baselines import CacheAware, Llmd
from selector.analysis.simulation.run import AllSeeing, Simulation
from selector.analysis.simulation.scenario import CacheAwareSettings, LlmdSettings

TUNED = Path(__file__).with_name("caches_tuned.json")
PICKERS = {
    "adaptive": lambda simulation, settings: None,
    "cache-aware": lambda simulation, settings: CacheAware(simulation, CacheAwareSettings(**settings)),
    "llm-d": lambda simulation, settings: Llmd(simulation, LlmdSettings(**settings)),
    "least-busy": lambda simulation, settings: LeastBusy(),
    "all-seeing": lambda simulation, settings: AllSeeing(simulation),
}
BASELINES = ("cache-aware", "llm-d", "least-busy")
HEADER = (
    "| Workload | Router | p50 | p95 | p99 | Mean | Cached | Failed | p95 / best baseline |\n"
    + "|---" * 9
    + "|"
)


def combinations(**values):
    return [dict(zip(values, each, strict=True)) for each in product(*values.values())]


# Each begins with the router's own defaults. Only the ratios of llm-d's weights matter, so the prefix's stays at 3.
GRIDS = {
    "cache-aware": [
        {},
        # It does best when it remembers about as much as a server holds.
        *combinations(
            cache_threshold=(0.1, 0.3, 0.6), balance_abs_threshold=(3, 8, 24), max_tree_tokens=(800_000,)
        ),
    ],
    "llm-d": [
        {},
        *combinations(queue_weight=(0.7, 2, 6), kv_cache_weight=(0, 2, 6), active_request_weight=(0.2, 1, 3)),
    ],
    "least-busy": [{}],
}
FINALISTS = 3


def measure(name, part, router, settings, seed):
    """A call that failed counts as the whole timeout, so that dropping slow calls improves no figure."""
    scenario, arrivals = workload(name, part)
    simulation = Simulation(scenario, policy(), {}, seed)
    result = simulation.run(router, arrivals, PICKERS[router](simulation, settings))
    ttfts_ms = [each.ttft_ms or scenario.timeout_seconds * 1000 for each in result.requests]
    cuts, summary = quantiles(ttfts_ms, n=100, method="inclusive"), result.summary()
    return {f"p{p}": round(cuts[p - 1]) for p in (50, 95, 99)} | {
        "mean": round(mean(ttfts_ms)),
        "cached": round(summary["cached_share"], 4),
        "failed": summary["failed"] + summary["refused"],
    }


def print_row(name, router, runs, best_p95_ms):
    """The median of each figure over the runs, and the range of p95."""
    row, p95s = {key: median(run[key] for run in runs) for key in runs[0]}, [run["p95"] for run in runs]
    spread = f" ({min(p95s):,.0f} to {max(p95s):,.0f})" if len(runs) > 1 else ""
    print(
        f"| {name} | {router} | {row['p50']:,.0f} | {row['p95']:,.0f}{spread} | {row['p99']:,.0f} | {row['mean']:,.0f}"
        f" | {row['cached']:.1%} | {row['failed']:g} | {row['p95'] / best_p95_ms:.2f} |",
        flush=True,
    )


def caches(runs):
    tuned = json.loads(TUNED.read_text())
    print(f"\nTTFT in ms on the held-out parts, simulated.\n\n{HEADER}")
    for name in WORKLOADS:
        figures = {
            router: [
                measure(name, "held-out", router, tuned[name].get(router, {}).get("settings"), seed)
                for seed in range(runs)
            ]
            for router in PICKERS
        }
        best_p95_ms = min(median(run["p95"] for run in figures[router]) for router in BASELINES)
        for router, each in figures.items():
            print_row(name, router, each, best_p95_ms)


@click.group(help=__doc__)
def main():
    pass


@main.command()
@click.option("--only", default="")
@click.option("--runs", default=1)
def adaptive(only, runs):
    """Run `adaptive` on the tuning parts, beside what the grid recorded for the baselines."""
    tuned = json.loads(TUNED.read_text())
    print(HEADER)
    for name in (name for name in WORKLOADS if only in name):
        best_p95_ms = min(each["figures"]["p95"] for each in tuned[name].values())
        figures = [measure(name, "tuning", "adaptive", None, seed) for seed in range(runs)]
        print_row(name, "adaptive", figures, best_p95_ms)
        for router, each in tuned[name].items():
            print_row(name, f"{router} (recorded)", [each["figures"]], best_p95_ms)


@main.command()
@click.option("--only", default="")
def grid(only):
    """Record, for each workload and baseline, the settings with the lowest p95 on the tuning part."""
    for name in (name for name in WORKLOADS if only in name):
        chosen = {router: best_of(name, router, GRIDS[router]) for router in BASELINES}
        TUNED.write_text(json.dumps(json.loads(TUNED.read_text()) | {name: chosen}, indent=2) + "\n")


def best_of(name, router, grid):
    """The best few of one seed are judged again on two others, llm-d's both with and without cache events."""

    def trial(settings, seeds):
        runs = [measure(name, "tuning", router, settings, seed) for seed in seeds]
        figures = {key: round(mean(run[key] for run in runs), 4) for key in runs[0]}
        print(name, router, settings, figures, flush=True)
        return {"settings": settings, "figures": figures}

    def p95_ms(each):
        return each["figures"]["p95"]

    finalists = [
        each["settings"] for each in sorted((trial(each, [0]) for each in grid), key=p95_ms)[:FINALISTS]
    ]
    if router == "llm-d":
        finalists += [each | {"precise": True} for each in finalists]
    return min((trial(each, [1, 2]) for each in finalists), key=p95_ms)


if __name__ == "__main__":
    main()
