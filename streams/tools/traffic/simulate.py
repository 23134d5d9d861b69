"""Gathers a scenario's files, and runs routers through it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from selector import Policy
from selector.analysis.simulation.baselines import BASELINES
from selector.analysis.simulation.cache_baselines import CacheAware, Llmd
from selector.analysis.simulation.conversations import conversation_arrivals
from selector.analysis.simulation.run import MAX_ARRIVALS, AllSeeing, Result, Samples, Simulation
from selector.analysis.simulation.scenario import Scenario
from selector.analysis.simulation.servers import Arrival, random_arrivals
from streams.errors import BadInput
from streams.tools.traffic.table import BadLines, open_input
from streams.tools.traffic.traces import read_samples, read_trace


def samples_of(scenario: Scenario, folder: Path) -> Samples:
    return {
        each.samples: read_samples(str(folder / each.samples)) for each in scenario.providers if each.samples
    }


def arrivals_of(scenario: Scenario, folder: Path, seed: int) -> list[Arrival]:
    if name := scenario.arrivals.trace:
        source = _traced(scenario, folder / name)
    elif conversations := scenario.arrivals.conversations:
        source = conversation_arrivals(scenario, conversations, seed)
    else:
        source = random_arrivals(scenario, seed)
    arrivals = list(islice(source, MAX_ARRIVALS + 1))
    if not 0 < len(arrivals) <= MAX_ARRIVALS:
        raise BadInput(
            f"A scenario needs from 1 to {MAX_ARRIVALS:,} arrivals, and this has {'more' if arrivals else 'none'}."
        )
    return arrivals


def _traced(scenario: Scenario, path: Path) -> Iterator[Arrival]:
    settings, bad = scenario.arrivals, BadLines(str(path))
    with open_input(str(path)) as file:
        for arrival in read_trace(file, str(path), bad, {}):
            at_s = (arrival.at_s - settings.skip_seconds) / settings.speed
            if at_s >= scenario.seconds:
                break
            if at_s >= 0:
                yield arrival._replace(at_s=at_s)
    if bad.count:
        raise BadInput(f"{path} has lines that cannot be read, so the simulation would not be of that trace.")


def results(
    scenario: Scenario,
    policies: Mapping[str, Policy],
    samples: Samples,
    arrivals: Sequence[Arrival],
    seed: int,
    baselines: bool,
) -> Iterator[Result]:
    """The baselines take their models and limits from the first policy."""
    for name, policy in policies.items():
        yield Simulation(scenario, policy, samples, seed).run(name, arrivals)
    if baselines:
        first = next(iter(policies.values()))
        for name, picker in BASELINES.items():
            yield Simulation(scenario, first, samples, seed).run(name, arrivals, picker())
        simulation = Simulation(scenario, first, samples, seed)
        if simulation.batching_servers:
            yield simulation.run(
                "cache-aware", arrivals, CacheAware(simulation, scenario.baselines.cache_aware)
            )
            simulation = Simulation(scenario, first, samples, seed)
            yield simulation.run("llm-d", arrivals, Llmd(simulation, scenario.baselines.llm_d))
            simulation = Simulation(scenario, first, samples, seed)
        yield simulation.run("all-seeing", arrivals, AllSeeing(simulation))
