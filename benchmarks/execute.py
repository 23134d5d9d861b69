"""Calls made for a caller, against providers that enforce their limits: capacity, crashes, and routing beside a backlog."""

import os
import signal
import statistics
import threading
import time
from collections import Counter, defaultdict
from contextlib import contextmanager

import psutil
from confluent_kafka import Consumer, TopicPartition

from benchmarks import workload
from benchmarks.kafka import PARTITIONS, fresh_rig
from benchmarks.limited_providers import (
    INPUT_TOKENS,
    MAX_OUTPUT_TOKENS,
    Provider,
    calls_seen,
    limited_providers,
)
from benchmarks.workload import spread, verdict
from harness.rig import until
from harness.runners import start_runner

CALLS, BACKLOG = 10_000, 100_000
# Each is held by another kind of limit. Together they allow 100 calls a second.
PROVIDERS = {
    "fast": Provider(call_s=0.1, max_inflight=32, rpm=2400),
    "medium": Provider(call_s=0.5, max_inflight=64, rpm=6000, tpm=540_000),
    "slow": Provider(call_s=2.0, max_inflight=60),
}
# A call is under way until its result is in Kafka, which is a little after the provider has answered.
_UNDER_WAY_S = 0.5
_FROZEN_S = 15  # longer than the session timeout


def _policy(url, providers, declares_limits):
    policy = workload.config()
    for name, provider in providers.items():
        limits = {key: value for key in ("max_inflight", "rpm", "tpm") if (value := getattr(provider, key))}
        backend = {"name": "only", "base_url": f"{url}/v1"} | (limits if declares_limits else {})
        policy["providers"]["models"].append({"name": name, "backend_refs": [backend]})
    route = {"name": "bulk", "modelRefs": [{"model": name} for name in providers]}
    policy["routing"]["decisions"].append(route)
    return policy


@contextmanager
def _two_runners(broker, providers=PROVIDERS, declares_limits=True):
    with limited_providers(providers) as url, fresh_rig(broker) as rig:
        rig.configure(_policy(url, providers, declares_limits))
        worker = rig.start("--no-jobs")
        for _ in range(2):
            start_runner(rig)
        yield rig, worker, url


def _submit(rig, count):
    fields = {"execute": True, "route": "bulk", "prompt": "word " * INPUT_TOKENS}
    for n in range(count):
        own = {"request_id": f"c{n}", "params": {"user": f"c{n}", "max_tokens": MAX_OUTPUT_TOKENS}}
        rig.send("requests", fields | own)
    rig.producer.flush()


def _wait_for_results(rig, count):
    rig.records("results", count, 600, settle=False)


def _print_load():
    print(f"  load average {os.getloadavg()[0]:.1f}")


def _use_of_capacity(broker, declares_limits):
    """The percentages of the capacity that was used, and of the calls that got a 429."""
    with _two_runners(broker, declares_limits=declares_limits) as (rig, worker, url):
        processes = [psutil.Process(each.pid) for each in (worker.process, *rig.runners)]
        began_s, before_s = time.time(), [sum(each.cpu_times()[:2]) for each in processes]
        _submit(rig, CALLS)
        _wait_for_results(rig, CALLS)
        worker_ms, *runners_ms = (
            1000 * (sum(each.cpu_times()[:2]) - used_s) / CALLS
            for each, used_s in zip(processes, before_s, strict=True)
        )
        results, calls = rig.read("results", CALLS), calls_seen(url)
        questions = len(rig.records("requests", CALLS)) / CALLS - 1
    spent_s = max(result["time"] for result in results) - began_s
    served = Counter(result["model"] for result in results if result["status"] == "ok")
    print(f"  {served.total():,} of {CALLS:,} were answered in {spent_s:.1f} s")
    for name, provider in PROVIDERS.items():
        refused = sum(call.status == 429 for call in calls if call.provider == name)
        share = served[name] / spent_s / provider.calls_per_s()
        print(f"  {name}: {share:.1%} of {provider.calls_per_s():.0f} calls a second, {refused} got a 429")
    print(
        f"  Each took {questions:.1f} questions; CPU ms: worker {worker_ms:.1f}, runners {sum(runners_ms):.1f}"
    )
    _print_load()
    used = served.total() / spent_s / sum(provider.calls_per_s() for provider in PROVIDERS.values())
    return 100 * used, 100 * sum(call.status == 429 for call in calls) / len(calls)


def capacity(broker, runs):
    """It runs once. The time is from the first request's sending to the last result."""
    print(f"{CALLS:,} calls, two runners, limits declared in the policy")
    used, refused = _use_of_capacity(broker, declares_limits=True)
    verdict("capacity used", used, "%", at_least=90)
    verdict("calls that got a 429", refused, "%", at_most=1)


def undeclared(broker, runs):
    """It runs once. A 429 and its Retry-After are all that tells of a limit."""
    print(f"{CALLS:,} calls, two runners, no limit in the policy")
    used, refused = _use_of_capacity(broker, declares_limits=False)
    print(f"  {used:.1f}% of the capacity was used, and {refused:.2f}% of the calls got a 429")


def _cause_faults(rig):
    """Five kills and a freeze, spread over the work. Returns their times."""
    live, faults_s = list(rig.runners), []
    for number in range(1, 7):
        _wait_for_results(rig, CALLS * number // 8)
        runner = live.pop(0)
        runner.send_signal(signal.SIGSTOP if number == 3 else signal.SIGKILL)
        faults_s.append(time.time())
        if number == 3:
            time.sleep(_FROZEN_S)
            runner.send_signal(signal.SIGCONT)
        live.append(runner if number == 3 else start_runner(rig))
    return faults_s


def crashes(broker, runs):
    """It runs once. Each killed runner is replaced at once."""
    with _two_runners(broker) as (rig, worker, url):
        began_s = time.time()
        _submit(rig, CALLS)
        faults_s = _cause_faults(rig)
        _wait_for_results(rig, CALLS)
        spent_s = time.time() - began_s
        time.sleep(5)  # for a second result, or a late completion
        results, calls = rig.read("results", CALLS), calls_seen(url)
        open_leases = worker.status()["leases"]["open"]
    paid = defaultdict(list)
    for call in calls:
        if call.status == 200:
            paid[call.request_id].append(call)
    repeated = [call for each in paid.values() for call in each[:-1]]
    needless = [
        call
        for call in repeated
        if not any(call.began_s - _UNDER_WAY_S < at_s < call.ended_s + _UNDER_WAY_S for at_s in faults_s)
    ]
    counts = Counter(result["request_id"] for result in results)
    print(f"{CALLS:,} calls through five kills and a freeze of {_FROZEN_S} s took {spent_s:.0f} s")
    print(f"  {len(repeated)} calls were repeated, and {sum(call.status == 429 for call in calls)} got a 429")
    for call in needless[:10]:
        at_s = min(faults_s, key=lambda at_s: abs(at_s - call.began_s))
        print(
            f"  {call.request_id} ran from {call.began_s - at_s:+.1f} to {call.ended_s - at_s:+.1f} s of a fault"
        )
    _print_load()
    verdict("requests without exactly one result", sum(counts[f"c{n}"] != 1 for n in range(CALLS)), "", 0, 0)
    verdict("results that are errors", sum(result["status"] != "ok" for result in results), "", at_most=0)
    verdict("repeated calls that were not under way at a fault", len(needless), "", at_most=0)
    verdict("leases left open", open_leases, "", at_most=0)


def _p99_ms(rig, first, rate=1000, seconds=8, warm_up_s=2):
    """As `kafka.round_trips_ms`, on a decisions topic that has the backlog's decisions too."""
    consumer = Consumer(rig.client | {"group.id": "meter", "fetch.wait.max.ms": 100})
    places = [TopicPartition(rig.topic("decisions"), partition) for partition in range(PARTITIONS)]
    for place in places:
        place.offset = consumer.get_watermark_offsets(place, 30)[1]
    consumer.assign(places)
    consumer.poll(0.5)
    count, began_s, trips_ms = rate * seconds, time.perf_counter(), {}

    def publish():
        for n in range(count):
            time.sleep(max(0, began_s + n / rate - time.perf_counter()))
            rig.send("requests", workload.request(first + n), key=b"%d" % n, partition=n % PARTITIONS)

    (publisher := threading.Thread(target=publish)).start()
    while len(trips_ms) < count:
        assert time.perf_counter() < began_s + 120, "some requests got no decision"
        if (record := consumer.poll(1)) and record.key().isdigit():
            n = int(record.key())
            trips_ms[n] = (time.perf_counter() - began_s - n / rate) * 1000
            rig.send("completions", workload.completion(first + n), partition=n % PARTITIONS)
    publisher.join()
    consumer.close()
    return statistics.quantiles([ms for n, ms in trips_ms.items() if n >= rate * warm_up_s], n=100)[98]


def queued(broker, runs):
    """One worker with its own runner, before it has the backlog and after."""
    for title, providers in (
        ("waits for 1 call a second", {"scarce": Provider(0.1, 8, rpm=60)}),
        ("is worked off at 100 calls a second", PROVIDERS),
    ):
        with limited_providers(providers) as url, fresh_rig(broker) as rig:
            rig.configure(_policy(url, providers, declares_limits=True))
            worker = rig.start()
            idle = [_p99_ms(rig, 10**6 * run) for run in range(runs)]
            _submit(rig, BACKLOG)
            _wait_until_read(rig)
            before = len(calls_seen(url)), time.time()
            busy = [_p99_ms(rig, 10**6 * (runs + run)) for run in range(runs)]
            calls_per_s = (len(calls_seen(url)) - before[0]) / (time.time() - before[1])
            worker.stop()
        print(f"Round trip p99 at 1000/s beside a backlog of {BACKLOG:,} that {title}, ms: {spread(busy, 1)}")
        print(f"  before the backlog {spread(idle, 1)}; {calls_per_s:.1f} calls a second were made")
        _print_load()
        verdict("routing beside a backlog", statistics.median(busy) / statistics.median(idle), at_most=1.5)


def _wait_until_read(rig):
    """A job that fails at once, behind the backlog on each partition, shows that the runner has read that far."""
    ids = {f"last-{partition}".encode(): partition for partition in range(PARTITIONS)}
    for key, partition in ids.items():
        request = {"request_id": key.decode(), "execute": True, "route": "r", "prompt": "Hello"}
        rig.send("requests", request, partition=partition)
    until(lambda: ids.keys() <= {record.key() for record in rig.records("results", 0, settle=False)}, 600)
