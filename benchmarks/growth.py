"""How the cost of a decision grows with candidates, open leases and routes."""

from statistics import median

from benchmarks import workload
from benchmarks.core import costs_us
from benchmarks.workload import spread, verdict

# What passes for no change, and for no bend, on a machine whose speed wanders.
FLAT = 1.25
LINEAR = 1.5


def _medians_us(what, meters, runs):
    """The sizes take turns, so that a slow minute falls on all of them."""
    rounds = [[next(meter)[0] for meter in meters.values()] for _ in range(runs)]
    by_size = dict(zip(meters, zip(*rounds, strict=True), strict=True))
    print(f"A decision by {what}, us: " + "; ".join(f"{n:,}: {spread(us, 1)}" for n, us in by_size.items()))
    return [median(us) for us in by_size.values()]


def growth(runs):
    meters = {n: costs_us(workload.config(n), 1000) for n in (8, 64, 256)}
    few, some, many = _medians_us("candidates", meters, runs)
    bend = (many - some) / (256 - 64) / ((some - few) / (64 - 8))
    verdict("linear in candidates: the cost of one more, above 64 against below", bend, at_most=LINEAR)

    meters = {n: costs_us(workload.config(), 5000, open_leases=n) for n in (100, 100_000)}
    few, many = _medians_us("open leases", meters, runs)
    verdict("flat in open leases: 100,000 against 100", many / few, at_most=FLAT)

    configs = {n: workload.config_with_routes(n) for n in (1, 1000)}
    for how, request, count in (("name", workload.by_name, 3000), ("rules", workload.by_rules, 1000)):
        meters = {n: costs_us(config, count, request=request(n)) for n, config in configs.items()}
        few, many = _medians_us(f"routes, found by {how}", meters, runs)
        verdict(f"flat in routes, by {how}: 1,000 against 1", many / few, at_most=FLAT)
