"""Seeded traffic gives the decisions, byte for byte, that the first release gave. Tuning must not move one."""

import hashlib
import heapq
import random

import orjson
import pytest

from selector import Engine, parse_event
from selector.status import status_of
from tests.builders import PROTECTED, document, lexicographic, multi_factor, policy_of

CLASSIC = {"quality": 0.4, "latency": 0.2, "cost": 0.2, "load": 0.2}
SLO = {"max_ttft_ms": 900, "max_tpot_ms": 40, "max_cost_per_1m": 3, "max_inflight": 9}
ALGORITHMS = {
    "weighted": multi_factor(weights=CLASSIC, latency_metric="ttft"),
    "ratio": multi_factor(weights=CLASSIC | {"health": 0.1, "cache_affinity": 0.1}, normalization="ratio"),
    "quality": multi_factor(weights={"quality": 1}),
    "load": multi_factor(weights={"load": 2, "latency": 1, "health": 1}, latency_metric="total"),
    "gates": multi_factor(slo=SLO, probe_rate=0.05, expected_output_tokens=300),
    "lexicographic": lexicographic(("quality", 0.2), ("latency", 0.3), ("cost", 0.0), probe_rate=0.03),
    "latency_aware": {"type": "latency_aware", "latency_aware": {"ttft_percentile": 90}},
    "adaptive": {"type": "adaptive"},
    "adaptive_tpot": {"type": "adaptive", "adaptive": {"ttft_target_ms": 700, "tpot_target_ms": 30}},
}
FAILURES = ["rate_limited", "server_error", "timeout", "cancelled", "client_error"]


def config(algorithm, ragged):
    """A ragged fleet has gaps in its prices and quality, twins, limits, several deployments and sessions."""
    models = {
        f"m{n}": {"price": 0.5 + n / 2, "quality_score": 0.6 + n / 20, "context_window_size": 4000 * (n + 1)}
        for n in range(6)
    }
    top = {"telemetry": {"window_seconds": 60, "lease_seconds": 45}}
    if not ragged:
        return document(models, algorithm, **top)
    models["m0"]["backend_refs"] = [{"name": "a", "region": "eu"}, {"name": "b", "weight": 2, "rpm": 200}]
    models["m1"]["backend_refs"] = [{"name": "a", "priority": 1, "max_inflight": 4}, {"name": "b"}]
    models["m2"] |= {"price": None, "pricing": {"prompt_per_1m": 2, "cached_input_per_1m": 0.1}}
    models["m3"] = dict(models["m4"])
    models["m5"] |= {"price": None, "quality_score": None}
    return document(models, algorithm, **top, **PROTECTED)


def _request(chance, name):
    maybe = {
        "input_tokens": (0.9, chance.choice([0, chance.randrange(3000), chance.randrange(26_000)])),
        "max_output_tokens": (0.7, chance.randrange(600)),
        "explain": (0.05, True),
        "preview": (0.02, True),
        "session_id": (0.15, f"s{chance.randrange(20)}"),
        "prefix_key": (0.1, f"p{chance.randrange(10)}"),
        "exclude": (0.15, chance.sample(["m0", "m2", "m5", "b"], 2)),
        "region": (0.02, "eu"),
        "model": (0.02, "m1"),
        "route": (0.5, "r"),
    }
    fields = {field: value for field, (share, value) in maybe.items() if chance.random() < share}
    return {"type": "request", "request_id": name} | fields


def _reports(chance, decision, now_s):
    """(time, event) for what is heard of one call. Each model in turn has a bad minute."""
    report, number = {"request_id": decision["request_id"]}, int(decision["model"][1])
    is_bad = int(now_s / 60) % 9 == number
    ttft_ms = round(chance.uniform(100, 300 + 150 * number) * (4 if is_bad else 1), 1)
    total_ms = ttft_ms + chance.randrange(4000)
    end_s, timings = now_s + total_ms / 1000, {"ttft_ms": ttft_ms, "duration_ms": total_ms}
    done = report | {"type": "completion", "output_tokens": chance.randrange(200)}
    if chance.random() < (0.3 if is_bad else 0.01):
        yield now_s + 0.2, done | {"status": chance.choice(FAILURES)}
        yield now_s + 0.3, report | {"type": "started", "attempt": 1, "model": "m4"}
        yield end_s + 0.3, done | timings | {"attempt": 1}
    elif chance.random() < 0.97:
        named = chance.choice([{}, {}, {"model": decision["model"]}, {"model": f"m{chance.randrange(7)}"}])
        odd = chance.choice(
            [{"foreign": True, "request_id": f"f{now_s}"}, {"time": now_s}, {"deployment": "b"}]
        )
        event = done | timings | named | (odd if chance.random() < 0.05 else {})
        yield from [(end_s, event)] * chance.choice([1] * 20 + [2])


def transcript(config, seed, count):
    """Every decision, what became of every report, and the tables at the end."""
    engine, chance = Engine(policy_of(config), seed=seed), random.Random(seed)
    now_s, due = 1000.0, []
    for n in range(count):
        now_s += chance.choice([0.0, 0.01, 0.1, 0.5]) + (70 if chance.random() < 0.001 else 0)
        while due and due[0][0] <= now_s:
            yield engine.observe(parse_event(heapq.heappop(due)[1]), now_s).encode()
        if n == count // 2:
            engine.reload(policy_of(config))
        name = f"r{n - 3 if chance.random() < 0.01 else n}"
        decision = engine.route(parse_event(orjson.dumps(_request(chance, name))), now_s)
        yield orjson.dumps(decision)
        if "lease" in decision:
            for at_s, event in _reports(chance, decision, now_s):
                heapq.heappush(due, (at_s, orjson.dumps(event)))
    yield orjson.dumps(status_of(engine))


def digest(name, ragged, seed=1, count=1200):
    lines = transcript(config(ALGORITHMS[name], ragged), seed, count)
    return hashlib.sha256(b"\n".join(lines)).hexdigest()[:12]


RELEASED = {
    "weighted": ("3e7df488d483", "2922bc295b9b"),
    "ratio": ("6960badcc754", "df843da18d6b"),
    "quality": ("e4ae8358c6f6", "1fee1e366b3a"),
    "load": ("212e95aa5299", "175d37e5a5dc"),
    "gates": ("2d7761985f9c", "cbb9655cf56e"),
    "lexicographic": ("c342ca83d6f9", "a842a2f0eb84"),
    "latency_aware": ("16632ce15dad", "c4871abb9b63"),
    "adaptive": ("da1bee273653", "96bbd51c59c0"),
    "adaptive_tpot": ("5abb2cec66f9", "53c0f15b16e3"),
}


@pytest.mark.parametrize("name", ALGORITHMS)
def test_seeded_traffic_gives_the_released_decisions(name):
    assert (digest(name, ragged=False), digest(name, ragged=True)) == RELEASED[name]
