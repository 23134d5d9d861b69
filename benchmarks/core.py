"""The engine alone: request bytes in, decision bytes out, lease taken."""

import time

import orjson

from benchmarks import workload
from benchmarks.workload import spread
from selector import Completion, Engine, Request, parse_event
from tests.builders import policy_of


def cost_us(config, count=20_000, open_leases=100):
    """Microseconds a decision and a completion, in turns of 50 each, with every model measured."""
    engine, candidates = Engine(policy_of(config)), len(config["providers"]["models"])
    now, deciding_s, learning_s = 1000.0, 0.0, 0.0
    for n in range(-500 * candidates, 0):
        engine.observe(parse_event(workload.completion(n, candidates), default=Completion), now)
    for n in range(open_leases):
        engine.route(Request(request_id=f"open-{n}"), now)
    for first in range(0, count, 50):
        requests = [workload.request(n) for n in range(first, first + 50)]
        completions = [workload.completion(n, candidates) for n in range(first, first + 50)]
        now += 0.005
        began_s = time.perf_counter()
        for data in requests:
            orjson.dumps(engine.route(parse_event(data, default=Request), now))
        decided_s = time.perf_counter()
        for data in completions:
            engine.observe(parse_event(data, default=Completion), now)
        deciding_s += decided_s - began_s
        learning_s += time.perf_counter() - decided_s
    return deciding_s / count * 1e6, learning_s / count * 1e6


def core(runs):
    deciding, learning = zip(*(cost_us(workload.config()) for _ in range(runs)), strict=True)
    print(f"multi_factor, 8 candidates, us: decision {spread(deciding, 1)}, completion {spread(learning, 1)}")
