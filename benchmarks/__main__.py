import platform
from contextlib import ExitStack
from functools import partial

import click
import psutil

from benchmarks import (
    batch,
    caches,
    core,
    execute,
    faults,
    gateway,
    growth,
    imports,
    jobs,
    kafka,
    limits,
    real_servers,
    revision,
    routing,
    signals,
    soak,
)
from harness.broker import real_broker


def selectors(runs):
    from benchmarks import selectors  # here, or scikit-learn would count in the figures for memory

    selectors.selectors(runs)


def domains(runs):
    from benchmarks import domains  # here, for the same reason

    domains.domains(runs)


def fuzz(runs):
    from benchmarks import fuzz  # here, for the same reason

    fuzz.fuzz(runs)


def pii(runs):
    from benchmarks import personal_data  # here, for the same reason

    personal_data.pii(runs)


def sizing(runs):
    from benchmarks import sizing  # here, for the same reason

    sizing.sizing(runs)


IN_PROCESS = {
    "files": core.files,  # these two first, since they read the size of this process
    "memory": core.memory,
    "core": core.core,
    "adaptive": core.adaptive,
    "hashes": core.hashes,
    "litellm": core.litellm,
    "replay": core.replay,
    "floor": core.floor,
    "growth": growth.growth,
    "tenants": limits.tenants,
    "start": core.start,
    "routing": routing.routing,
    "caches": caches.caches,
    "imports": imports.imports,
    "selectors": selectors,
    "domains": domains,
    "faults": faults.faults,
    "fuzz": fuzz,
    "http": gateway.libraries,
    "sizing": sizing,
    "pii": pii,
}
ON_KAFKA = {
    "throughput": kafka.throughput,
    "latency": kafka.latency,
    "trickle": kafka.trickle,
    "leases": kafka.leases,
    "checkpoints": kafka.checkpoints,
    "watched": kafka.watched,
    "backlog": kafka.backlog,
    "jobs": jobs.jobs,
    "signals": signals.signals,
    "batch": batch.batch,
    "capacity": execute.capacity,
    "undeclared": execute.undeclared,
    "crashes": execute.crashes,
    "queued": execute.queued,
    "gateway": gateway.speed,
    "streams": gateway.open_streams,
    "servers": real_servers.servers,
    "rates": limits.rates,
    "budget": limits.budget,
    "soak": soak.soak,
}
WITH_TARGETS = (
    "litellm",
    "replay",
    "floor",
    "adaptive",
    "hashes",
    "growth",
    "start",
    "throughput",
    "latency",
    "backlog",
    "leases",
    "jobs",
)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice([*IN_PROCESS, *ON_KAFKA, "revision", "all"]))
@click.option("--runs", default=5, show_default=True, help="Figures are the median and range of this many.")
@click.option(
    "--revision", "earlier", default="ee8a63d", show_default=True, help="What `revision` compares with."
)
def main(names, runs, earlier):
    """Run the named benchmarks, or else those with a target. Those on Kafka start a broker of their own on loopback."""
    print(f"{psutil.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    with ExitStack() as stack:
        broker = None
        for name in [*IN_PROCESS, *ON_KAFKA] if "all" in names else names or WITH_TARGETS:
            if name in IN_PROCESS:
                IN_PROCESS[name](runs)
                continue
            if broker is None:
                if (broker := stack.enter_context(real_broker())) is None:
                    raise click.ClickException("Real Kafka needs a Docker engine, or Java and Maven.")
                kafka.worker_rate(broker, count=50_000)  # warms the broker's JIT compiler
            ON_KAFKA.get(name, partial(revision.against, earlier))(broker, runs)


main()
