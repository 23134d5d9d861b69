"""How the cost of a decision grows with candidates, open leases and routes."""

from statistics import median

from benchmarks import workload
from benchmarks.core import decision_us, in_turns
from benchmarks.workload import spread, verdict

# What passes for no change, and for no bend, on a machine whose speed wanders.
FLAT = 1.25
LINEAR = 1.5


def _medians_us(what, meters, runs):
    in_turns(meters.values(), 1)  # fills the caches, once for each route
    rounds = [in_turns(meters.values(), 5) for _ in range(runs)]
    by_size = dict(zip(meters, zip(*rounds, strict=True), strict=True))
    print(f"A decision by {what}, us: " + "; ".join(f"{n:,}: {spread(us, 1)}" for n, us in by_size.items()))
    return [median(us) for us in by_size.values()]


def growth(runs):
    meters = {n: decision_us(workload.plain(n)) for n in (8, 64, 256)}
    few, some, many = _medians_us("candidates", meters, runs)
    bend = (many - some) / (256 - 64) / ((some - few) / (64 - 8))
    verdict("linear in candidates: the cost of one more, above 64 against below", bend, at_most=LINEAR)

    meters = {n: decision_us(workload.plain(), open_leases=n) for n in (100, 100_000)}
    few, many = _medians_us("open leases", meters, runs)
    verdict("flat in open leases: 100,000 against 100", many / few, at_most=FLAT)

    for found_by, at_most in (("name", 1.15), ("keywords", 4), ("metadata", 4)):
        meters = {n: decision_us(workload.with_routes(n, found_by)) for n in (1, 1000)}
        few, many = _medians_us(f"routes, found by {found_by}", meters, runs)
        verdict(f"routes by {found_by}: 1,000 against 1", many / few, at_most=at_most)

    meters = {n: decision_us(workload.with_routes(n, "name", has_own_weights=True)) for n in (1, 1000)}
    few, many = _medians_us("routes, by name, each with weights of its own", meters, runs)
    verdict("routes with their own weights, by name: 1,000 against 1", many / few, at_most=1.15)
