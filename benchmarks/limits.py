"""Limits and budgets on three workers and six partitions, and what 10,000 tenants cost a decision."""

import json
import random
import statistics
import tempfile
import time
from bisect import bisect_left
from collections import Counter, deque
from contextlib import contextmanager

import orjson

from benchmarks import workload
from benchmarks.workload import spread, verdict
from harness.builders import document, policy_of
from harness.rig import Rig, selector, until
from selector import Completion, Engine, Request
from selector.model.events import REPORTS, REQUESTS
from selector.model.structs import parse_for_engine
from streams.loop import collect_garbage_rarely

PARTITIONS = 6
RPMS = (30, 600)
# By a request's number and the seconds since the start, its partition.
PATTERNS = {
    "even": lambda n, _: n % PARTITIONS,
    "one_partition": lambda *_: 4,
    "moving": lambda _, at_s: int(at_s / 7) % PARTITIONS,
}


@contextmanager
def three_workers(broker, config):
    with tempfile.TemporaryDirectory() as folder, Rig(broker, folder) as rig:
        rig.configure(config)
        workers = [rig.start("--partitions", PARTITIONS, wait=n == 0) for n in range(3)]
        until(lambda: rig.settled(workers, PARTITIONS), 90)
        yield rig, workers


def kill_one(rig, workers):
    workers.pop(0).kill()


def add_one(rig, workers):
    workers.append(rig.start(wait=False))


def admitted_times(broker, seconds, faults):
    """Each limit and pattern has a deployment of its own, and all are offered four times their rpm at once."""
    cases = {f"{pattern}-{rpm}": (rpm, where) for rpm in RPMS for pattern, where in PATTERNS.items()}
    models = {name: {"backend_refs": [{"rpm": rpm}]} for name, (rpm, _) in cases.items()}
    with three_workers(broker, document(models, limits={"scope": "cluster"})) as (rig, workers):
        sent, times, faults, began_s = Counter(), {name: [] for name in cases}, deque(faults), time.time()
        while (at_s := time.time() - began_s) < seconds:
            if faults and at_s > faults[0][0]:
                faults.popleft()[1](rig, workers)
            for name, (rpm, where) in cases.items():
                while sent[name] < at_s * 4 * rpm / 60:
                    sent[name] += 1
                    request = {"request_id": f"{name}-{sent[name]}", "model": name}
                    rig.send("requests", request, partition=where(sent[name], at_s))
            for decision in (json.loads(record.value()) for record in rig.poll("decisions", 0.005)):
                if decision["status"] == "selected":
                    times[decision["model"]].append(decision["time"])
                    rig.complete(decision)
        return {name: (cases[name][0], sorted(each)) for name, each in times.items()}, began_s + seconds - 1


def in_any_minute(times_s, end_s):
    """The least and the most in any 60 s, from the first on."""

    def count(start_s):
        return bisect_left(times_s, start_s + 60) - bisect_left(times_s, start_s)

    return min(count(at_s + 1e-6) for at_s in times_s if at_s + 60 < end_s), max(map(count, times_s))


def rates(broker, runs):
    """It runs once: 130 s of steady traffic, and 190 s with two kills and two joins."""
    faults = [(5, kill_one), (62, add_one), (70, kill_one), (125, add_one)]
    for title, seconds, happenings in (("steady", 130, []), ("kills and joins", 190, faults)):
        cases, end_s = admitted_times(broker, seconds, happenings)
        print(f"Four times the rpm, {title}: the share of the limit admitted in any 60 s")
        for name, (rpm, times_s) in cases.items():
            least, most = (100 * count / rpm for count in in_any_minute(times_s, end_s))
            if happenings:
                verdict(f"{name}, the most (the least was {least:.0f}%)", most, "%", at_most=110)
            else:
                verdict(f"{name}, the least", least, "%", at_least=90)
                verdict(f"{name}, the most", most, "%", at_most=105)


def spend_budget(broker, amount, concurrent, kills, call_s=2.0, has_output_budget=True):
    """Callers ask again as each call ends, until nothing has been admitted for a while.

    Returns what the completions cost by our own sum, and the row that `selector report` gives.
    """
    prices = {"prompt_per_1m": 3, "completion_per_1m": 15}
    tenants = [{"name": "acme", "budget": {"amount": amount, "period": "month"}}]
    with three_workers(broker, document({"m": {"pricing": prices}}, tenants=tenants)) as (rig, workers):
        chance, asked, micros, answered, due = random.Random(1), 0, 0, set(), []
        kill_at = deque(amount * 1e6 * (n + 1) / (kills + 1) for n in range(kills))
        quiet_since_s, deadline_s = time.time(), time.time() + 300

        def ask():
            nonlocal asked
            asked += 1
            request = {
                "request_id": f"r{asked}",
                "tenant": "acme",
                "input_tokens": 1000,
                "deadline_ms": 300_000,
            }
            rig.send("requests", request | ({"max_output_tokens": 1000} if has_output_budget else {}))

        for _ in range(concurrent):
            ask()
        while due or len(answered) < asked:
            now_s = time.time()
            assert now_s < deadline_s, "the budget was never used up"
            for decision in (json.loads(record.value()) for record in rig.poll("decisions", 0.02)):
                if decision["request_id"] not in answered:
                    answered.add(decision["request_id"])
                    due.append((now_s + call_s * chance.uniform(0.5, 1.5), decision))
            ended, due = (
                [each for at_s, each in due if at_s <= now_s],
                [each for each in due if each[0] > now_s],
            )
            for decision in ended:
                if decision["status"] == "selected":
                    output_tokens, quiet_since_s = chance.randint(100, 1000), now_s
                    rig.complete(decision, input_tokens=1000, output_tokens=output_tokens)
                    micros += 3 * 1000 + 15 * output_tokens
                if kill_at or now_s < quiet_since_s + 3 * call_s:
                    ask()
            if kill_at and micros > kill_at[0] and rig.settled(workers, PARTITIONS):
                kill_at.popleft()
                kill_one(rig, workers)
                add_one(rig, workers)
        rig.producer.flush(30)
        report = selector("report", "--config", rig.config, *rig.flags, "--json")
        assert report.returncode == 0, report.stderr
        (row,) = json.loads(report.stdout)["rows"]
        return micros / 1e6, row


def budget(broker, runs):
    """It runs once with an output budget in each request, and once with none."""
    for has_output_budget in (True, False):
        cost, row = spend_budget(broker, 100, 500, 2, has_output_budget=has_output_budget)
        print(
            f"A budget of 100, 500 calls at once, two kills, {'with' if has_output_budget else 'no'} output budgets"
        )
        print(f"  {row['calls']:,} calls cost {cost:.6f}; the report says {row['cost']:.6f}")
        verdict("spent, of the budget", cost, "%", at_most=102)
        verdict("the report's difference from the completions", abs(row["cost"] - cost), "", at_most=0)


def _batches_us(policy, tenant_count, has_peers, count=60_000):
    """A decision's time in each batch, from bytes to bytes. Completions and the reports to peers are not timed."""
    engine, now_s = Engine(policy), 1.8e9
    if has_peers:
        exchange = engine.join_cluster()
        exchange.claim({0, 1})
        exchange.serve(PARTITIONS, 1)
    for start in range(0, count, 500):
        numbers, now_s = range(start, start + 500), now_s + 0.1
        values = [workload.request(n) for n in numbers]
        if tenant_count:
            values = [
                b'%s, "tenant": "t%d"}' % (value[:-1], n * 7919 % tenant_count)
                for n, value in zip(numbers, values, strict=True)
            ]
        began_s = time.perf_counter()
        for value in values:
            orjson.dumps(decision := engine.decide(parse_for_engine(value, REQUESTS, Request), now_s))
        yield (time.perf_counter() - began_s) / len(values) * 1e6
        assert decision["status"] == "selected"
        for n in numbers:
            engine.observe(parse_for_engine(workload.completion(n), REPORTS, Completion), now_s)
        if has_peers:
            engine.tables.ledger.accounts.changes = set()


def tenants(runs, count=10_000):
    limits = {"rpm": 10_000, "tpm": 10**9, "budget": {"amount": 1000, "period": "day"}}
    began_s = time.perf_counter()
    listed = policy_of(workload.config() | {"tenants": [{"name": f"t{n}"} | limits for n in range(count)]})
    print(
        f"{count:,} tenants, each with rpm, tpm and a budget, were written and loaded in {time.perf_counter() - began_s:.1f} s"
    )
    cases = {
        "the plain policy": (policy_of(workload.config()), 0, False),
        "listed": (listed, count, False),
        "listed, one of three workers": (listed, count, True),
        "under *": (policy_of(workload.config() | {"tenants": [{"name": "*"} | limits]}), count, False),
    }
    collect_garbage_rarely()  # as a worker does
    rounds = []
    for _ in range(runs):  # the cases take turns, batch by batch, since the machine's speed wanders
        batches = zip(*(_batches_us(*case) for case in cases.values()), strict=True)
        rounds.append([statistics.fmean(each) for each in zip(*batches, strict=True)])
    for n, name in enumerate(cases):
        print(f"  {name}: {spread([each[n] for each in rounds], 1)} µs a decision")
        if n:
            verdict(name, statistics.median(each[n] / each[0] for each in rounds), at_most=1.5)
