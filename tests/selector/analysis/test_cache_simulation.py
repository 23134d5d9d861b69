"""Routers, arrivals and scenario files for servers with caches."""

from collections import Counter
from itertools import pairwise

import pytest
import yaml

from harness.builders import document, policy_of
from selector import ConfigError, Engine, Request
from selector.analysis.simulation.cache_baselines import CacheAware, Llmd
from selector.analysis.simulation.conversations import conversation_arrivals
from selector.analysis.simulation.run import AllSeeing, Simulation
from selector.analysis.simulation.scenario import CacheAwareSettings, LlmdSettings, load_scenario
from selector.analysis.simulation.servers import Arrival
from tests.selector.analysis.test_batching import PLAIN, call

POLICY = policy_of(document({"m": {"backend_refs": [{"name": "a"}, {"name": "b"}]}}))


def scenario_of(provider=None, **keys):
    provider = {"batching": PLAIN | {"cache_tokens": 2000}} if provider is None else provider
    return load_scenario(yaml.safe_dump({"providers": [{"model": "m"} | provider]} | keys), "s.yaml")


def follows_the_first(make_picker, calls):
    """For each of some seeds, whether the last call went where the first did."""
    answers = set()
    for seed in range(8):
        simulation = Simulation(scenario_of(), POLICY, {}, seed)
        served = simulation.run("", calls, make_picker(simulation)).requests
        answers.add(served[0].deployment == served[-1].deployment)
    return answers


BUSY = call(0, "abc", 850)  # holds half of a cache for 8 seconds


@pytest.mark.parametrize(
    ("settings", "text", "follows"),
    [
        ({}, "axy", True),
        ({}, "axyz", False),
        ({"cache_threshold": 0.2}, "axyz", True),
        ({"balance_abs_threshold": 1}, "abc", True),
        ({"balance_abs_threshold": 0}, "abc", False),
        ({"max_tree_tokens": 100}, "abcd", True),
        ({"max_tree_tokens": 50}, "abcd", False),
    ],
)
def test_cache_aware(settings, text, follows):
    calls = [BUSY, call(1, text)]
    assert follows_the_first(lambda s: CacheAware(s, CacheAwareSettings(**settings)), calls) == {follows}


@pytest.mark.parametrize(
    ("settings", "calls", "follows"),
    [
        ({}, [BUSY, call(1, "abxy")], True),  # 3 * 0.5 for the prefix, against 2 * 0.5 for the memory
        ({}, [BUSY, call(1, "axyz")], False),
        ({}, [BUSY, call(0.01, "axyz")], True),  # the memory has not been scraped yet
        ({"active_request_weight": 1}, [BUSY, call(1, "abxy")], False),
        ({"precise": True}, [BUSY, call(1, "abxy")], True),
        ({"precise": True, "active_request_weight": 1}, [BUSY, call(0, "abc")], False),  # not yet cached
        ({}, [BUSY, call(1, "abc", 1500), call(2, "abcd")], False),  # the second is waiting for room
        ({"queue_weight": 1}, [BUSY, call(1, "abc", 1500), call(2, "abcd")], True),
    ],
)
def test_llm_d(settings, calls, follows):
    assert follows_the_first(lambda s: Llmd(s, LlmdSettings(**settings)), calls) == {follows}


def test_the_all_seeing_router_weighs_a_hit_against_the_queue():
    assert follows_the_first(AllSeeing, [BUSY, call(1, "abcd")]) == {True}
    assert follows_the_first(AllSeeing, [BUSY, call(1, "abcdefghijkl"), call(1, "abcx")]) == {False}


@pytest.mark.parametrize(
    ("provider", "sent", "told", "share"),
    [
        ({"batching": PLAIN}, (None, 2), [(100, 0), (150, 100)], 0.25),
        ({"batching": PLAIN | {"reports_cached_tokens": False}}, (None, 2), [(100, None), (150, None)], 0.25),
        ({}, ("k", 0), [(None, None)] * 2, None),
    ],
)
def test_what_the_router_is_told(monkeypatch, provider, sent, told, share):
    events = []

    def spy(method):
        return lambda engine, event, now: events.append((event, now)) or method(engine, event, now)

    monkeypatch.setattr(Engine, "route", spy(Engine.route))
    monkeypatch.setattr(Engine, "observe", spy(Engine.observe))
    calls = [each._replace(prefix_key="k") for each in (call(0, "ab", 50), call(5, "abc"), call(9, "xyz"))]
    result = Simulation(scenario_of(provider), policy_of(document({"m": {}})), {}, 0).run("", calls)
    (request, _), (first, heard_s), _, (second, _), _ = events
    assert (request.prefix_key, len(request.prefix_hashes or ())) == sent
    assert [(each.input_tokens, each.cached_tokens) for each in (first, second)] == told
    assert heard_s == pytest.approx(first.duration_ms / 1000)
    assert result.summary().get("cached_share") == share


def test_each_turn_extends_the_last_and_system_prompts_are_shared():
    settings = {"system_prompts": 2, "system_tokens": 600, "turns": 4, "turn_seconds": 1, "skew": 2}
    scenario = scenario_of(seconds=200, arrivals={"rate": 10, "conversations": settings})
    arrivals = list(conversation_arrivals(scenario, scenario.arrivals.conversations, 1))
    assert len(arrivals) == pytest.approx(2000, rel=0.15)
    assert all(a.at_s <= b.at_s for a, b in pairwise(arrivals))
    last = {}
    for each in arrivals:
        assert each.prefixes[-1][0] == each.input_tokens
        if before := last.get(each.prefix_key):
            whole = before.input_tokens // 256
            assert each.prefixes[:whole] == before.prefixes[:whole]
            assert each.input_tokens > before.input_tokens + before.output_tokens
        last[each.prefix_key] = each
    common, rare = sorted(Counter(each.prefixes[:2] for each in last.values()).values(), reverse=True)
    assert common / (common + rare) == pytest.approx(0.8, abs=0.06)
    assert len({each.prefixes[2] for each in last.values()}) == len(last)


@pytest.mark.parametrize(("blocks", "sent"), [(1, 1), (4096, 4096), (4097, 2049), (8192, 4096), (8193, 2049)])
def test_a_long_prompt_sends_fewer_hashes(blocks, sent):
    arrival = Arrival(0, blocks, 1, None, tuple((n + 1, n) for n in range(blocks)))
    hashes = Request(request_id="r", prefix_hashes=arrival.prefix_hashes()).prefix_hashes
    assert (len(hashes), hashes[-1][0]) == (sent, blocks)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"provider": {"batching": {}, "ttft_ms": 5}}, "ttft_ms.*no effect"),
        ({"provider": {"batching": {"cache_token": 5}}}, "cache_tokens"),
        ({"arrivals": {"trace": "t.csv", "conversations": {}}}, "cannot be used with a trace"),
        ({"arrivals": {"conversations": {"max_prompt_tokens": 100}}}, "less than max_prompt_tokens"),
        (
            {"incidents": [{"kind": "slow", "model": "m", "from_s": 0, "to_s": 1, "share": 0.5}]},
            "should be 1",
        ),
    ],
)
def test_a_scenario_that_would_mislead_is_refused(keys, message):
    with pytest.raises(ConfigError, match=message):
        scenario_of(**keys)
