"""The simulated server with a cache, against times worked out by hand."""

from math import inf
from random import Random

import pytest

from selector.analysis.simulation.batching import BatchingServer
from selector.analysis.simulation.scenario import Batching, Incident, Provider
from selector.analysis.simulation.servers import Arrival

# A step takes 10 ms, and 1 ms more for each token of prefill.
PLAIN = {
    "step_tokens": 100,
    "step_ms": 10,
    "decode_ms_per_sequence": 0,
    "decode_ms_per_1k_context_tokens": 0,
    "prefill_ms_per_1k_tokens": 1000,
    "prefill_doubles_at_tokens": 10**12,
    "overhead_ms": 0,
}


def call(at_s, text, output_tokens=1):
    """Each letter is a block of 50 tokens."""
    prefixes = tuple((50 * n, text[:n]) for n in range(1, len(text) + 1))
    return Arrival(at_s, 50 * len(text), output_tokens, None, prefixes)


def server_of(incidents=(), timeout_s=60, slots=None, queue_limit=None, **settings):
    provider = Provider(model="m", slots=slots, queue_limit=queue_limit, scatter=0)
    incidents = [Incident(model="m", **each) for each in incidents]
    return BatchingServer("m/a", provider, Batching(**PLAIN | settings), incidents, timeout_s)


def outcomes(server, calls, looks_s=()):
    ended = []
    for at_s, number in sorted([(c.at_s, n) for n, c in enumerate(calls)] + [(t, -1) for t in looks_s]):
        ended += server.advance(at_s)
        if number >= 0:
            server.submit(number, calls[number], str(number))
    ended += server.advance(inf)
    assert sorted(number for number, _ in ended) == list(range(len(calls)))
    return [outcome for _, outcome in sorted(ended)]


SLOW = {"kind": "slow", "from_s": 0.095, "to_s": 9, "factor": 3}
CASES = {
    "a prompt in three chunks": ({}, [call(0, "abcde", 4)], [(280, 310)]),
    "calls that arrive together share a step": ({}, [call(0, "a"), call(0, "b")], [(110, 110)] * 2),
    "first come, first served": ({}, [call(0, "abcd"), call(0, "x")], [(220, 220), (280, 280)]),
    # The second joins at 80 ms. The first takes a token of the budget, so its prompt needs steps of 99 and 1.
    "prefill slows decoding": ({}, [call(0, "a", 10), call(0.075, "xy")], [(60, 250), (125, 200)]),
    "a hit skips prefill": ({}, [call(0, "ab"), call(1, "abc")], [(110, 110), (60, 1060)]),
    "a whole hit computes one token": ({}, [call(0, "ab"), call(1, "ab")], [(110, 110), (11, 1011)]),
    "one sequence": ({"slots": 1}, [call(0, "a", 3), call(0, "b")], [(60, 80), (140, 140)]),
    "no call overtakes one that waits for room": (
        {"cache_tokens": 170},
        [call(0, "ab", 3), call(0, "xy"), call(0, "z")],
        [(110, 130), (240, 240), (300, 300)],
    ),
    "running calls share a prefix": (
        {"cache_tokens": 210},
        [call(0, "abc", 3), call(0, "abcd")],
        [(220, 240), (220, 220)],
    ),
    # Two calls with 51 tokens of context on average: 10 + 2 * 2 + 10.2 ms a step.
    "a batch slows its steps": (
        {"decode_ms_per_sequence": 2, "decode_ms_per_1k_context_tokens": 100},
        [call(0, "a", 3), call(0, "b", 3)],
        [(110, 158.4)] * 2,
    ),
    "late tokens cost more": ({"prefill_doubles_at_tokens": 100}, [call(0, "abcd")], [(420, 420)]),
    "overhead": ({"overhead_ms": 7}, [call(0, "a", 2)], [(67, 77)]),
    "a slowdown in mid answer": ({"incidents": [SLOW]}, [call(0, "a", 10)], [(60, 250)]),
}


@pytest.mark.parametrize(("settings", "calls", "expected_ms"), CASES.values(), ids=CASES)
def test_first_token_and_end(settings, calls, expected_ms):
    ended = outcomes(server_of(**settings), calls)
    assert [(round(each.ttft_ms, 3), round(each.ends_s * 1000, 3)) for each in ended] == expected_ms


@pytest.mark.parametrize(
    ("settings", "texts", "cached_tokens"),
    [
        ({"cache_tokens": 210}, ["abc", "xy", "abcd"], 100),  # the tail goes first
        ({"cache_tokens": 260}, ["ab", "xy", "ab", "pq", "abc"], 100),  # a hit renews its blocks
        ({"cache_tokens": 260}, ["ab", "xy", "ab", "pq", "xyz"], 50),
        ({"cache_lifetime_seconds": 1.5}, ["ab", "abc"], 100),
        ({"cache_lifetime_seconds": 1.5}, ["ab", "ax", "abc"], 50),
    ],
)
def test_what_the_cache_keeps(settings, texts, cached_tokens):
    calls = [call(at_s, text) for at_s, text in enumerate(texts)]
    assert outcomes(server_of(**settings), calls)[-1].cached_tokens == cached_tokens


def test_a_call_that_times_out_leaves_only_what_was_computed():
    gone, again = outcomes(server_of(timeout_s=0.15), [call(0, "abcdefgh"), call(1, "abcdef")])
    assert (gone.status, gone.ends_s, again.cached_tokens) == ("timeout", 0.15, 200)


def test_refusals():
    storm = {"kind": "errors", "from_s": 5, "to_s": 6}
    server = server_of([storm], slots=1, queue_limit=1, cache_tokens=100)
    ended = outcomes(server, [call(0, "a"), call(0, "b"), call(0, "c"), call(1, "ab"), call(5, "a")])
    assert [each.status for each in ended] == ["ok", "ok", "rate_limited", "client_error", "server_error"]


def test_metrics_are_as_old_as_the_last_scrape():
    server = server_of(slots=1, cache_tokens=1000)
    server.advance(0.01)
    for number, text in enumerate("abc"):
        server.submit(number, call(0.01, text, 50), text)
    server.advance(0.049)
    assert server.scraped == (0, 0)
    server.advance(0.051)
    assert server.scraped == (2, 0.1)


@pytest.mark.parametrize("seed", range(10))
def test_skipping_decode_steps_changes_nothing_and_all_memory_comes_back(seed):
    draw = Random(seed)
    calls = [
        call(at_s, "".join(draw.choices("ab", k=draw.randint(0, 8))), draw.randint(0, 80))
        for at_s in sorted(draw.uniform(0, 8) for _ in range(60))
    ]
    incidents = [
        SLOW | {"from_s": 2.0003, "to_s": 3.0003},
        {"kind": "slots", "from_s": 4.0003, "to_s": 6.0003},
    ]
    servers = [server_of(incidents, 2, slots=4, cache_tokens=700) for _ in range(2)]
    skipped = outcomes(servers[0], calls)
    stepped = outcomes(servers[1], calls, [n * 0.00731 for n in range(2000)])
    assert {each.status for each in skipped} == {"ok", "timeout"}
    assert [each.cached_tokens for each in skipped] == [each.cached_tokens for each in stepped]
    assert [each.ends_s for each in skipped] == pytest.approx([each.ends_s for each in stepped])
    assert [server.cache.pinned_tokens for server in servers] == [0, 0]
