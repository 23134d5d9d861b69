"""Seeded traffic gives the decisions that the release gave. They are stored as text, one line for each.

The files of the five policies that probe differ from the release, which had two faults. It never probed with a session's
request, which shows in the `ragged` files. And it forgot its probe counts at a reload, which shows from r150 on.
"""

import heapq
import random

import orjson
import pytest

from harness.builders import PROTECTED, ROOT, document, lexicographic, multi_factor, policy_of
from selector import Completion, Engine, Request, parse_event
from selector.model.events import KINDS
from selector.model.structs import parse_for_engine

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
    top = {"telemetry": {"window_seconds": 30, "lease_seconds": 20}}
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
    """(time, event) for what is heard of one call. Each model in turn has seven bad seconds."""
    report, number = {"request_id": decision["request_id"]}, int(decision["model"][1])
    is_bad = int(now_s / 7) % 9 == number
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


def transcript(config, seed, count, parse):
    """Each decision, with what became of the reports that arrived before it."""
    engine, chance = Engine(policy_of(config), seed=seed), random.Random(seed)
    now_s, due = 1000.0, []
    for n in range(count):
        now_s += chance.choice([0.0, 0.01, 0.1, 0.7]) + (35 if n == 0.8 * count else 0)
        outcomes = []
        while due and due[0][0] <= now_s:
            outcomes.append(engine.observe(parse(heapq.heappop(due)[1], KINDS, Completion), now_s))
        if n == count // 2:
            engine.reload(policy_of(config))
        name = f"r{n - 3 if chance.random() < 0.01 else n}"
        decision = engine.route(parse(orjson.dumps(_request(chance, name)), KINDS, Request), now_s)
        yield outcomes, decision
        if "lease" in decision:
            for at_s, event in _reports(chance, decision, now_s):
                heapq.heappush(due, (at_s, orjson.dumps(event)))


def line_of(outcomes, decision):
    """Such as `r7 m3/m3 weighted_score only_one | m3=0.8125 m2=0.7 | m0:context | m2/m2 | duplicate`.

    The parts are the choice, the two highest scores, the rejections, the first fallback, and unusual reports.
    """
    choice = f"{decision['model']}/{decision['deployment']}" if "model" in decision else decision["status"]
    scores = sorted(decision.get("scores", {}).items(), key=lambda item: -item[1])[:2]
    rejected = decision.get("rejected", {}) | decision.get("rejected_deployments", {})
    parts = (
        [decision["request_id"], choice, decision["reason"], decision.get("deployment_reason", "-")],
        [f"{label}={score:.6g}" for label, score in scores],
        [f"{label}:{'+'.join(reasons)}" for label, reasons in rejected.items()],
        [f"{each['model']}/{each['deployment']}" for each in decision.get("fallback_chain", [])[:1]],
        [outcome for outcome in outcomes if outcome != "applied"],
    )
    return " | ".join(" ".join(part) for part in parts).rstrip(" |")


def lines_of(name, fleet, parse=parse_event):
    return [line_of(*each) for each in transcript(config(ALGORITHMS[name], fleet == "ragged"), 1, 300, parse)]


@pytest.mark.parametrize("fleet", ["plain", "ragged"])
@pytest.mark.parametrize("name", ALGORITHMS)
def test_seeded_traffic_gives_the_released_decisions(name, fleet):
    stored = ROOT / f"tests/samples/decisions/{name}-{fleet}.txt"
    assert lines_of(name, fleet) == lines_of(name, fleet, parse_for_engine) == stored.read_text().splitlines()
