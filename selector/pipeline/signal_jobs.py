"""The work of a job that computes learned signals. Whoever can afford to wait for a model calls it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from selector.model.events import Request
from selector.model.jobs import JobOutput
from selector.policy import Policy
from selector.signals.learned import Ask


class SignalsWanted(NamedTuple):
    request: Request
    recipe: str
    kinds: frozenset[str]  # for the recipe's rules
    guard_kinds: frozenset[str]


def compute_signals(policy: Policy, jobs: Sequence[SignalsWanted]) -> list[JobOutput]:
    """Each recipe's models get all the jobs' texts at once."""
    found: list[tuple[dict[str, Any], dict[str, Any]]] = [({}, {}) for _ in jobs]
    asks: dict[str, list[tuple[Ask, dict[str, Any]]]] = {}
    for job, (signals, guard_signals) in zip(jobs, found, strict=True):
        if job.kinds:
            asks.setdefault(job.recipe, []).append((Ask(job.request, job.kinds), signals))
        if job.guard_kinds:
            asks.setdefault("default", []).append(
                (Ask(job.request, job.guard_kinds, is_whole=True), guard_signals)
            )
    for name, pairs in asks.items():
        if (recipe := policy.recipes.get(name)) and recipe.learned:
            for (_, results), readings in zip(
                pairs, recipe.learned.compute([ask for ask, _ in pairs]), strict=True
            ):
                results.update({key: reading.report() for key, reading in readings.items() if reading.known})
    return [JobOutput(signals=signals, guard_signals=guard_signals) for signals, guard_signals in found]
