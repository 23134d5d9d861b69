import json
from collections import Counter

import pytest

from benchmarks.routing import miss_rates
from harness.builders import Driver, document, policy_of
from selector.algorithms.adaptive.slots import _longer_than
from selector.analysis.simulation.baselines import LeastBusy
from selector.analysis.simulation.run import Simulation
from selector.analysis.simulation.scenario import Provider, Scenario
from selector.analysis.simulation.servers import Arrival, Server, random_arrivals

ADAPTIVE = {"type": "adaptive"}


def measure(d, calls=20, **ttfts_ms):
    for _ in range(calls):
        for model, ttft_ms in ttfts_ms.items():
            d.end(model=model, ttft_ms=ttft_ms, duration_ms=ttft_ms + 1000, output_tokens=51)


@pytest.mark.parametrize("declared", [None, 40])
def test_a_burst_is_spread_over_near_equals(declared):
    d = Driver({name: {"backend_refs": [{"max_inflight": declared}]} for name in "ABC"}, ADAPTIVE)
    measure(d, A=100, B=105, C=110)
    assert all(20 <= count <= 40 for count in Counter(d.ask()["model"] for _ in range(90)).values())


def test_a_slow_deployment_gets_little_and_wins_back_the_majority():
    d, picks, ending = Driver({"A": {}, "B": {}}, ADAPTIVE), [], []
    for tick in range(2400):
        for entry in [entry for entry in ending if entry[0] <= d.now]:
            ending.remove(entry)
            d.end(entry[1], ttft_ms=entry[2], duration_ms=entry[2])
        decision = d.ask()
        picks.append(decision["model"])
        ttft_ms = 300 if decision["model"] == "A" else 3000 if tick < 600 else 100
        ending.append((d.now + ttft_ms / 1000, decision["request_id"], ttft_ms))
        d.now += 0.1
    assert picks[:600].count("B") <= 30
    assert picks[-300:].count("B") > 150


def test_value_decides_among_the_likely_and_the_decision_says_why_not_otherwise():
    d = Driver({"dear": {"price": 9}, "cheap": {"price": 1}}, ADAPTIVE)
    measure(d, dear=100, cheap=600)
    assert d.ask(input_tokens=10)["model"] == "cheap"
    measure(d, calls=4, cheap=5000)
    decision = d.ask(input_tokens=10, explain=True)
    assert decision["model"] == "dear"
    assert "cheap is better value but has a" in decision["message"]
    assert decision["predictions"]["dear"] == {"deployment": "dear", "risk": 0, "ttft_ms": 100}


def test_a_tpot_target_counts_too():
    d = Driver({"A": {}, "B": {}}, ADAPTIVE | {"adaptive": {"tpot_target_ms": 30}})
    for _ in range(10):
        d.end(model="A", ttft_ms=100, tpot_ms=80)
        d.end(model="B", ttft_ms=400, tpot_ms=10)
    assert d.ask()["model"] == "B"


def test_prompt_length_enters_the_prediction():
    d = Driver({"A": {}}, ADAPTIVE)
    for n in range(300):
        tokens = (200, 2000, 8000)[n % 3]
        d.end(d.ask(input_tokens=tokens)["request_id"], ttft_ms=200 + tokens / 5)
    predicted = [
        d.ask(input_tokens=tokens, preview=True)["predictions"]["A"]["ttft_ms"] for tokens in (200, 8000)
    ]
    assert predicted == pytest.approx([240, 1800], rel=0.1)


def test_overdue_calls_count_before_any_completion_does():
    d = Driver({"A": {}, "B": {}}, ADAPTIVE)
    for _ in range(10):
        for model, ttft_ms in (("A", 100), ("B", 500)):
            for decision in [d.ask(model=model) for _ in range(8)]:
                d.end(decision["request_id"], ttft_ms=ttft_ms, duration_ms=1000)
    d.now += 1
    assert [d.ask()["model"] for _ in range(3)] == ["A"] * 3
    d.now += 3
    assert d.ask()["model"] == "B"


def test_what_it_learnt_survives_a_snapshot():
    one, other = (Driver({"A": {}}, ADAPTIVE) for _ in range(2))
    measure(one, A=700)
    other.engine.tables.estimators["Forecasts"].restore(
        json.loads(json.dumps(one.engine.tables.estimators["Forecasts"].snapshot()))
    )
    assert other.ask()["predictions"] == one.ask()["predictions"]


@pytest.mark.parametrize(("departures", "gaps", "exact"), [(1, 1, 0.3679), (2, 3, 0.1991), (5, 2, 0.9473)])
def test_the_erlang_tail(departures, gaps, exact):
    assert _longer_than(departures, gaps) == pytest.approx(exact, abs=0.02)


def test_a_simulated_queue_is_first_come_first_served():
    server = Server(
        "A", Provider(model="A", ttft_ms=100, tpot_ms=10, scatter=0, slots=2, queue_limit=1), (), (), 60
    )
    fates = [server.accept(Arrival(at_s, 0, 91), "r") for at_s in (0, 0.2, 0.4, 0.5)]
    assert [fate.ttft_ms for fate in fates] == pytest.approx([100, 100, 700, None])
    assert fates[3].status == "rate_limited"


def test_undeclared_slots_are_learnt_and_the_simulation_repeats():
    providers = [{"model": "A", "ttft_ms": 100, "slots": 3}, {"model": "B", "ttft_ms": 600}]
    scenario = Scenario(seconds=200, providers=providers)
    policy, arrivals = policy_of(document({"A": {}, "B": {}}, ADAPTIVE)), list(random_arrivals(scenario, 1))
    first, again, least_busy = (
        Simulation(scenario, policy, {}, 1).run("", arrivals, p) for p in (None, None, LeastBusy())
    )
    assert first == again
    assert first.summary()["miss_rate"] < least_busy.summary()["miss_rate"] / 4


def test_the_cheaper_model_is_tried_with_more_calls_until_it_takes_them_all():
    scenario = Scenario(
        seconds=900, arrivals={"rate": 1}, providers=[{"model": m, "tpot_ms": 100} for m in ("dear", "cheap")]
    )
    policy = policy_of(document({"dear": {"price": 9}, "cheap": {"price": 1}}, ADAPTIVE))
    served = Simulation(scenario, policy, {}, 1).run("", random_arrivals(scenario, 1)).requests
    assert sum(each.model == "cheap" for each in served[-300:]) > 270


def test_calls_that_never_end_do_not_block_a_deployment_that_has_recovered():
    providers = [{"model": "A", "ttft_ms": 100, "tpot_ms": 2, "slots": 3}, {"model": "B", "ttft_ms": 900}]
    incident = {"kind": "hang", "model": "A", "from_s": 60, "to_s": 120}
    scenario = Scenario(seconds=400, timeout_seconds=9999, providers=providers, incidents=[incident])
    policy = policy_of(document({"A": {}, "B": {}}, ADAPTIVE))
    served = Simulation(scenario, policy, {}, 1).run("", random_arrivals(scenario, 1)).requests
    assert sum(each.missed for each in served if each.model == "A") < 15
    assert sum(each.model == "A" for each in served[-300:]) > 200


def test_it_misses_under_half_as_often_as_any_baseline_on_the_public_data():
    rates = miss_rates("slow provider", seeds=1)
    ours, _ = rates.pop("adaptive"), rates.pop("all-seeing")
    assert ours < min(rates.values()) / 2


@pytest.mark.parametrize("ending", ["rebalance", "fallback", "expiry", "moved"])
@pytest.mark.parametrize("waited_s", [1, 200])
def test_a_lease_that_has_ended_is_not_also_counted_as_lost(ending, waited_s):
    """Ten calls end without a completion, before or after they are given up for lost. Three more are then sent."""
    d = Driver({"A": {}, "B": {}}, {"type": "adaptive"})
    for n in range(10):
        d.ask(f"r{n}", model="A")
    d.now += waited_s
    d.engine.advance(d.now)
    forecast = d.engine.tables.estimators["Forecasts"].by_deployment["A/A"]
    assert forecast.lost == (10 if waited_s == 200 else 0)
    if ending == "rebalance":
        d.engine.own([])
    for n in range(10 if ending in ("fallback", "moved") else 0):
        d.start(f"r{n}", model="B", attempt=int(ending == "fallback"))
    d.now += 600 if ending == "expiry" else 200
    for _ in range(3):
        d.ask(model="A")
    assert forecast.ahead(d.engine.tables.models["A"].inflight) == 3


@pytest.mark.parametrize(
    ("algorithm", "hint", "status"),
    [
        (ADAPTIVE, {}, "selected"),
        (ADAPTIVE, {"retry_after_ms": 4000}, "unavailable"),
        (None, {}, "unavailable"),
    ],
)
def test_a_429_that_may_mean_full_ends_when_a_slot_is_freed(algorithm, hint, status):
    d = Driver({"A": {}}, algorithm)
    running, refused = d.ask(), d.ask()
    d.end(refused["request_id"], http_status=429, **hint)
    d.now += 1
    assert d.ask()["reason"] == "throttled"
    d.end(running["request_id"], ttft_ms=100)
    assert d.ask()["status"] == status
