import json
from collections import Counter
from random import Random

import pytest
from pytest import approx

from benchmarks import caches
from harness.builders import Driver
from selector.algorithms.adaptive.prefill import Prefill, prefill_work

ADAPTIVE = {"type": "adaptive"}


def replicas(**keys):
    backends = [{"name": name, "base_url": f"http://{name}.test"} | keys for name in "ab"]
    return Driver({"m": {"backend_refs": backends}}, ADAPTIVE)


@pytest.mark.parametrize(
    ("tokens", "cached", "work"), [(0, 0, 0), (8000, 0, 8.8), (40_000, 0, 60), (41_000, 39_000, 4)]
)
def test_a_later_token_is_more_work(tokens, cached, work):
    assert prefill_work(tokens, cached) == approx(work)


@pytest.mark.parametrize("share", [0, 1])
def test_the_fit_finds_the_rate_and_whether_prompts_wait_for_each_other(share):
    prefill, draw = Prefill(), Random(0)
    for _ in range(300):
        work, backlog = draw.uniform(1, 20), draw.uniform(0, 20)
        prefill.learn(work, backlog, 0.1 + 0.04 * (work + share * backlog), 1.0)
    assert prefill.explains
    assert prefill.ttft_s(10, 5) == approx(0.5 + 0.2 * share, rel=0.03)


def test_ttfts_that_owe_nothing_to_the_prompt_are_not_fitted():
    prefill, draw = Prefill(), Random(0)
    for _ in range(300):
        prefill.learn(draw.uniform(1, 20), draw.uniform(0, 20), draw.lognormvariate(-1, 0.3), 1.0)
        assert not prefill.explains


def test_the_backlog_drains_and_is_corrected_by_a_first_token():
    prefill = Prefill()  # it guesses 0.05 s for a unit of work
    for key in "abc":
        prefill.add(key, 20, 100.0)
    assert prefill.backlog(101.0) == approx(40)
    prefill.withdraw("c")
    assert prefill.backlog(101.0) == approx(20)
    prefill.began("a", 104.0)
    assert prefill.backlog(104.5) == approx(10)


def turn(driver, conversation, turns):
    hashes = [(1000 * n, f"{conversation}:{n}") for n in range(1, turns + 2)]
    return driver.ask(prefix_hashes=hashes, input_tokens=300 * len(hashes))


def test_conversations_are_spread_evenly_and_stay_through_noisy_ttfts():
    driver, draw, homes = replicas(), Random(0), {}
    for turns in range(1, 6):
        decisions = [turn(driver, conversation, turns) for conversation in range(8)]
        driver.now += 20
        for conversation, decision in enumerate(decisions):
            assert homes.setdefault(conversation, decision["deployment"]) == decision["deployment"]
            usage = {"input_tokens": 300 * (turns + 1), "cached_tokens": 300 * turns * (turns > 1)}
            driver.end(decision["request_id"], ttft_ms=draw.uniform(2000, 12_000), **usage)
    assert Counter(homes.values()) == {"a": 4, "b": 4}


def test_a_conversation_leaves_a_deployment_that_fails():
    driver = replicas()
    first = turn(driver, 0, 1)
    driver.end(first["request_id"], ttft_ms=200)
    for _ in range(2):
        driver.end(model="m", deployment=first["deployment"], status="server_error")
    assert turn(driver, 0, 2)["deployment"] != first["deployment"]


def test_a_hot_prefix_is_copied_when_its_queue_is_long():
    driver = replicas()
    asked = [driver.ask(prefix_hashes=[(9000, "hot"), (9100, n)], input_tokens=2000) for n in range(40)]
    assert min(Counter(each["deployment"] for each in asked).values()) >= 15
    assert [each["prefix_cache"]["expected_tokens"] for each in asked].count(0) == 2


@pytest.mark.parametrize("fields", [{}, {"prompt": "Hello"}])
def test_calls_that_others_sent_count_until_the_reading_is_stale(fields):
    driver = replicas(queue_metrics=True)
    for name, calls in (("a", 30), ("b", 0)):
        driver.engine.observe_queue("m", name, calls, driver.now)
    assert driver.ask(preview=True, **fields)["deployment"] == "b"
    driver.now += 6
    assert driver.ask(preview=True, **fields)["deployment"] == "a"


def test_a_new_replica_gets_a_growing_share():
    driver = Driver(
        {"m": {"backend_refs": [{"name": "p", "base_url": "http://p.test", "dns": True}]}}, ADAPTIVE
    )
    driver.engine.observe_replicas("m", "p", ["10.0.0.1"], driver.now)
    driver.engine.observe_replicas("m", "p", ["10.0.0.1", "10.0.0.2"], driver.now)
    shares = []
    for _ in range(3):
        asked = [driver.ask() for _ in range(200)]
        shares.append(sum(each["deployment"] == "p@10.0.0.2" for each in asked) / 200)
        for each in asked:
            driver.end(each["request_id"], status="cancelled")
        driver.now += 15
    assert shares == approx([0.05, 0.25, 0.5], abs=0.06)


def test_on_mooncakes_trace_it_beats_the_tuned_baselines():
    name = "mooncake, moderate"
    best_ms = min(each["figures"]["p95"] for each in json.loads(caches.TUNED.read_text())[name].values())
    assert caches.measure(name, "tuning", "adaptive", None, 0)["p95"] < 0.8 * best_ms


def test_a_short_prompt_that_all_requests_share_does_not_stop_the_probes():
    driver, picks = Driver({"cheap": {"price": 1}, "dear": {"price": 2}}, ADAPTIVE), []
    driver.end(model="cheap", ttft_ms=5000)
    for _ in range(200):
        picks.append((decision := driver.ask(prompt="Hello"))["model"])
        driver.now += 1
        driver.end(decision["request_id"], ttft_ms=50)
    assert picks[0] == "dear" and picks[-20:].count("cheap") >= 18


def test_a_first_call_that_was_a_little_slower_is_not_taken_for_a_cache_miss():
    algorithm = ADAPTIVE | {"adaptive": {"ttft_target_ms": 250}}
    driver = Driver({"cheap": {"price": 1}, "dear": {"price": 2}}, algorithm)
    for ttft_ms in [25, *[3] * 20]:
        decision = driver.ask(prompt="Hello")
        driver.now += 0.05
        driver.end(decision["request_id"], ttft_ms=ttft_ms)
        assert decision["model"] == "cheap"
