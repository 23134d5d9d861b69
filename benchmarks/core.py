"""The engine alone: request bytes in, decision bytes out, lease taken."""

import itertools
import os
import subprocess
import tempfile
import time
from collections import deque
from pathlib import Path
from statistics import fmean, median
from timeit import timeit

import orjson
import psutil
import yaml

from benchmarks import workload
from benchmarks.workload import spread, times, verdict
from harness.builders import PROTECTED, document, policy_of, public_data
from harness.rig import SELECTOR, selector
from selector import Completion, Engine, Request, parse_event, prefix_hashes
from selector.model.events import REPORTS, REQUESTS
from selector.model.structs import parse_for_engine
from streams.loop import collect_garbage_rarely


def costs_us(load, count=20_000, open_leases=100, is_public=False):
    """Yields the microseconds of a decision and of a completion over each further `count` calls.

    They come in turns of 50 each, with every model measured. A decision takes the worker's path, or with `is_public`
    goes through `parse_event` and `Engine.route`, which give a pydantic model and the caller's own copy.
    """
    engine, candidates = Engine(policy_of(load.config)), len(load.config["providers"]["models"])
    request, parse = load.request, parse_event if is_public else parse_for_engine
    now = 1000.0
    for n in range(-500 * candidates, 0):
        engine.observe(parse_event(load.completion(n), REPORTS, Completion), now)
    for n in range(-open_leases, 0):
        engine.route(parse_event(request(n - 10**9), REQUESTS, Request), now)
    for start in itertools.count(0, count):
        deciding_s = learning_s = 0.0
        for first in range(start, start + count, 50):
            requests = [request(n) for n in range(first, first + 50)]
            completions = [workload.leased_completion(n) for n in range(first, first + 50)]
            now += 0.005
            began_s = time.perf_counter()
            for data in requests:
                parsed = parse(data, REQUESTS, Request)
                if is_public:
                    orjson.dumps(engine.route(parsed, now))
                else:
                    engine.keep_for_repeats(parsed.request_id, orjson.dumps(engine.decide(parsed, now)))
            decided_s = time.perf_counter()
            assert len(engine.tables.leases.open) == open_leases + 50, "a request got no model"
            for data in completions:
                engine.observe(parse(data, REPORTS, Completion), now)
            deciding_s += decided_s - began_s
            learning_s += time.perf_counter() - decided_s
        yield deciding_s / count * 1e6, learning_s / count * 1e6


def in_turns(meters, turns=20):
    """Each meter's mean. They take short turns, so that a slow second falls on all of them."""
    rounds = [[next(meter) for meter in meters] for _ in range(turns)]
    return [fmean(column) for column in zip(*rounds, strict=True)]


def decision_us(load, count=1000, **options):
    return (deciding for deciding, _ in costs_us(load, count, **options))


def floor(runs):
    """What the libraries alone cost, with no engine between them."""
    requests = [workload.request(n) for n in range(20_000)]
    engine = Engine(policy_of(workload.config()))
    for n in range(80):
        engine.observe(parse_event(workload.completion(n), REPORTS, Completion), 1000.0)
    decision = engine.route(parse_event(requests[0], REQUESTS, Request), 1000.0)

    def each_us(step):
        return [timeit(step, number=20_000) / 20_000 * 1e6 for _ in range(runs)]

    cycle = itertools.cycle(requests)
    parsing = each_us(lambda: parse_for_engine(next(cycle), REQUESTS, Request))
    writing = each_us(lambda: orjson.dumps(decision))
    print(f"Of a decision, us: parsing {spread(parsing, 1)}, serialising {spread(writing, 1)}")


def start(runs):
    took_s = [timeit(lambda: selector("--help", check=True), number=1) for _ in range(runs)]
    print(f"selector --help, s: {spread(took_s, 2)}")
    verdict("start", median(took_s), " s", at_most=0.3)


def memory(runs):
    """A million calls, each with a session and a prefix of its own. It runs once."""
    engine, sizes_mb = Engine(policy_of(workload.config() | PROTECTED)), []
    for n in range(1, 1_000_001):
        engine.route(Request(request_id=f"r{n}", session_id=f"s{n}", prefix_key=f"k{n}"), n / 1000)
        engine.observe(Completion(request_id=f"r{n}", ttft_ms=100 + n % 97), n / 1000)
        if n % 200_000 == 0:
            sizes_mb.append(f"{psutil.Process().memory_info().rss / 1e6:.0f}")
    print(f"Memory after each 200,000 distinct sessions and prefixes, MB: {', '.join(sizes_mb)}")


def core(runs):
    for load in (workload.realistic(), workload.plain()):
        deciding, learning = zip(*(next(costs_us(load)) for _ in range(runs)), strict=True)
        print(f"The {load.name} policy, us: decision {spread(deciding, 1)}, completion {spread(learning, 1)}")
        ratios = [
            in_turns([decision_us(load, is_public=each) for each in (True, False)]) for _ in range(runs)
        ]
        print(f"  through Engine.route: {workload.ratio(*zip(*ratios, strict=True))}")


def adaptive(runs):
    loads = [workload.plain(algorithm=each) for each in ({"type": "adaptive"}, None)]
    ours, theirs = zip(*(in_turns([*map(decision_us, loads)]) for _ in range(runs)), strict=True)
    print(f"adaptive, us a decision: {spread(ours, 1)}; multi_factor {spread(theirs, 1)}")
    verdict("adaptive against multi_factor", times(ours, theirs), at_most=2)


def _conversation_turns(deployments, conversations=200):
    """A policy, and two turns of each conversation. The prompts have 100 KB, and share their first fifth."""
    backends = [{"name": f"server-{n}"} for n in range(deployments)]
    shared, requests = "Follow these rules. " * 1000, []
    for reply in ([], [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": "Why?"}]):
        for n in range(conversations):
            opening = [
                {"role": "system", "content": shared},
                {"role": "user", "content": f"Text {n:04}." * 8000},
            ]
            requests.append(Request(request_id="-", messages=opening + reply))
    return document({"model-0": {"price": 1, "backend_refs": backends}}, {"type": "adaptive"}), requests


def _hash_costs_us(config, fields):
    """Yields the microseconds of a decision over each further 400, with 20 calls open.

    `fields` are the further JSON fields of each request, in turn. The servers report the hits that were expected.
    """
    engine, now, open_calls = Engine(policy_of(config)), 1000.0, deque()
    for start in itertools.count(0, 400):
        took_s = 0.0
        for n in range(start, start + 400):
            data = b'{"request_id": "request-%012d", "route": "r", "input_tokens": 25000' % n
            data, now = data + fields[n % len(fields)] + b"}", now + 0.01
            began_s = time.perf_counter()
            request = parse_for_engine(data, REQUESTS, Request)
            engine.keep_for_repeats(request.request_id, orjson.dumps(decision := engine.decide(request, now)))
            took_s += time.perf_counter() - began_s
            assert ("prefix_cache" in decision) == bool(fields[0])
            open_calls.append((request.request_id, decision.get("prefix_cache", {}).get("expected_tokens")))
            if len(open_calls) > 20:
                request_id, cached = open_calls.popleft()
                usage = {"input_tokens": 25000, "cached_tokens": cached, "output_tokens": 10}
                engine.observe(Completion(request_id=request_id, ttft_ms=100 + n % 50, **usage), now)
        yield took_s / 400 * 1e6


def hashes(runs):
    """The three kinds of request take turns, so that a slow second falls on all. The first turns warm the table."""
    for deployments in (2, 8):
        config, requests = _conversation_turns(deployments)
        kinds = (
            [b""],
            [b', "prefix_hashes": ' + orjson.dumps(prefix_hashes(each)) for each in requests],
            [b', "messages": ' + orjson.dumps(each.messages) for each in requests],
        )
        rows = []
        for _ in range(runs):
            meters = [_hash_costs_us(config, fields) for fields in kinds]
            turns = [[next(meter) for meter in meters] for _ in range(8)]
            rows.append([median(column) for column in zip(*turns[2:], strict=True)])
        plain, hashed, whole = zip(*rows, strict=True)
        print(
            f"adaptive, {deployments} deployments, us a decision: plain {spread(plain, 1)}; with the hashes of"
            f" 100 KB {spread(hashed, 1)}; with the 100 KB themselves {spread(whole, 1)}"
        )
        verdict(f"with hashes against plain, {deployments} deployments", times(hashed, plain), at_most=2)
    hashing = [timeit(lambda: prefix_hashes(requests[-1]), number=1000) * 1000 for _ in range(runs)]
    print(f"prefix_hashes of 100 KB alone, us: {spread(hashing, 1)}")


def litellm(runs):
    if not os.environ.get("WITH_LITELLM"):
        print("  NOT MEASURED against LiteLLM: see benchmarks/litellm_peer.py, and set WITH_LITELLM=1.")
        return
    from benchmarks.litellm_peer import select_us

    # As in a worker. Otherwise whichever side sets off a full collection pays for walking all of LiteLLM's modules.
    collect_garbage_rarely()
    for load, is_limited in ((workload.realistic(), True), (workload.plain(), False)):
        pairs = [in_turns([select_us(is_limited), decision_us(load)]) for _ in range(runs)]
        theirs, ours = zip(*pairs, strict=True)
        print(
            f"The {load.name} policy, us: LiteLLM's select {spread(theirs)}; a decision of ours {spread(ours, 1)}"
        )
        verdict(f"in process, quicker than LiteLLM, {load.name}", times(theirs, ours), at_least=17)


def _write_events(path, load, count):
    """A thousand calls a second, each of which ends 100 calls later. The first completions measure every model."""
    with path.open("wb") as file:
        for n in range(count):
            ended = load.completion(n - 100) if n < 100 else workload.leased_completion(n - 100)
            for kind, event in ((b"request", load.request(n)), (b"completion", ended)):
                file.write(b'{"type": "%s", "time": %f, %s\n' % (kind, n / 1000, event[1:]))


def _replay(folder, load, count):
    """The seconds of processor time that `selector replay` takes, and its peak megabytes."""
    config, events = Path(folder, "policy.yaml"), Path(folder, "events.jsonl")
    config.write_text(yaml.safe_dump(load.config))
    _write_events(events, load, count)
    process = subprocess.Popen([SELECTOR, "replay", events, "--config", config], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def replay(runs, count=50_000):
    """The time to start and to replay one call is taken off, since it would bring every ratio nearer to 1."""
    loads = [workload.plain(), workload.limited("worker"), workload.limited("cluster"), workload.realistic()]
    with tempfile.TemporaryDirectory() as folder:
        rounds = [
            [(_replay(folder, load, count)[0] - _replay(folder, load, 1)[0]) / count * 1e6 for load in loads]
            for _ in range(runs)
        ]
    plain, *limited, realistic = columns = list(zip(*rounds, strict=True))
    for load, each_us in zip(loads, columns, strict=True):
        print(f"Replay, us a call, {load.name}: {spread(each_us, 1)}")
    for load, each_us in zip(loads[1:], limited, strict=False):
        verdict(f"{load.name}, against plain", times(each_us, plain), at_most=1.7)
    print(f"  realistic against plain: {workload.ratio(realistic, plain)}")


def files(runs):
    """Replay of ever longer input, and loading the largest public config. Each runs once."""
    for count in (30_000, 300_000, 900_000):
        with tempfile.TemporaryDirectory() as folder:
            took_s, peak_mb = _replay(folder, workload.plain(), count)
            print(f"Replay of {count:,} calls: {took_s:.1f} s, peak {peak_mb:.0f} MB")
    began_s = time.perf_counter()
    selector(
        "config",
        "validate",
        "--config",
        public_data("vllm-sr-configs/wheel-0.4.0/mom-v1/config.yaml"),
        check=True,
    )
    print(f"selector config validate on a file of 177 KB: {time.perf_counter() - began_s:.1f} s")
