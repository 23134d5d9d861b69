"""Plain routing through Kafka, while the worker's runner has 100 slow jobs."""

from benchmarks import workload
from benchmarks.kafka import fresh_rig, round_trips_ms
from benchmarks.workload import spread, times, verdict
from tests.builders import calling
from tests.model_server import Say, model_server
from tests.rig import until

JOBS = 100
CALL_S, CALLS = 3, 16  # one after another, so that calls start and end all through the measurement


def _p99_ms(broker, count):
    with fresh_rig(broker) as rig, model_server() as server:
        policy = workload.config() | calling(server.url)
        names = [f"slow-{n}" for n in range(CALLS)]
        policy["providers"]["models"] += [{"name": name} for name in names]
        algorithm = {"type": "ratings", "ratings": {"max_concurrent": 1}}
        route = {"name": "slow", "algorithm": algorithm, "modelRefs": [{"model": name} for name in names]}
        policy["routing"]["decisions"].append(route)
        server.script |= dict.fromkeys(names, Say("word " * 300, delay_s=CALL_S))
        rig.configure(policy)
        rig.start()
        for n in range(count):
            rig.ask(request_id=f"job-{n}", route="slow", prompt="word " * 300)
        until(lambda: server.inflight == count)
        p99_ms = round_trips_ms(rig, 1000)[1]
        until(lambda: server.inflight == count, 1)  # none has ended early
        return p99_ms


def jobs(broker, runs):
    busy, usual = zip(*([_p99_ms(broker, count) for count in (JOBS, 0)] for _ in range(runs)), strict=True)
    print(
        f"Round trip p99 at 1000/s beside {JOBS} slow jobs, ms: {spread(busy, 1)}; with none {spread(usual, 1)}"
    )
    verdict("plain routing beside jobs", times(busy, usual), at_most=1.5)
