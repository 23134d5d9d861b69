"""Each hash here stands for 1,000 tokens."""

import random

import pytest

from selector import Completion
from selector.tables import prefixes
from selector.tables.prefixes import PrefixTable, Prompt
from selector.tables.retention import Retention


def prompt(hashes, tenant=None):
    return Prompt(list(hashes), tenant, 1000 * len(hashes))


def send(table, hashes, label="x", tenant=None, lora=None, request_id="r"):
    table.sent(request_id, prompt(hashes, tenant), label, lora, 0.0)


def end(table, status="ok", label="x", request_id="r", **fields):
    table.ended(Completion(request_id=request_id, **fields), status, label, None, 0.0)


def held(table, hashes, label="x", tenant=None, lora=None):
    """In blocks. The chance of a hit on a fresh prefix is a little under 1."""
    return round(table.match(prompt(hashes, tenant), label, lora, 0.0).tokens / 1000)


@pytest.fixture
def table():
    table = PrefixTable()
    send(table, "abc")
    end(table)
    return table


@pytest.mark.parametrize(
    ("hashes", "blocks", "continues"),
    [("abc", 3, False), ("abcd", 3, True), ("abx", 2, False), ("x", 0, False)],
)
def test_the_longest_known_prefix_matches(table, hashes, blocks, continues):
    assert held(table, hashes) == blocks
    assert table.match(prompt(hashes), "x", None, 0.0).continues == continues


@pytest.mark.parametrize("other", [{"label": "y"}, {"tenant": "acme"}, {"lora": "tuned"}], ids=str)
def test_the_same_hashes_match_nothing_in_another_scope(table, other):
    assert held(table, "abc", **other) == 0
    send(table, "abcd", **other)
    assert (held(table, "abcd", **other), held(table, "abcd")) == (4, 3)


@pytest.mark.parametrize(
    ("status", "input_tokens", "blocks"),
    [
        ("ok", None, 5),
        ("cancelled", None, 5),
        ("cancelled", 0, 3),
        ("rate_limited", None, 3),
        ("client_error", None, 3),
        ("server_error", None, 0),
        ("disconnected", None, 0),
    ],
)
def test_a_refused_call_leaves_the_cache_as_it_was_and_a_failure_may_have_emptied_it(
    table, status, input_tokens, blocks
):
    send(table, "abcde")
    assert held(table, "abcde") == 5
    end(table, status, input_tokens=input_tokens)
    assert held(table, "abcde") == blocks


def test_refused_calls_that_overlap_leave_the_cache_as_it_was(table):
    for name in "123":
        send(table, "abcd" + name, request_id=name)
    for name in "213":
        end(table, "rate_limited", request_id=name)
    assert held(table, "abcd3") == 3


@pytest.mark.parametrize("is_failure_reported", [True, False])
def test_the_prefix_is_where_the_fallback_answered(is_failure_reported):
    send(table := PrefixTable(), "abc")
    if is_failure_reported:
        end(table, "server_error")
    end(table, label="y")
    assert (held(table, "abc"), held(table, "abc", "y"), len(table.calls)) == (0, 3, 0)
    assert [cache.written_tokens for cache in table.caches.values()] == [0, 3000]


def test_a_deployment_that_was_removed_comes_back_empty(table):
    send(table, "abc", "y")
    table.keep({"y"})
    send(table, "z")
    assert (held(table, "abc"), held(table, "abc", "y")) == (0, 3)


def test_a_conversation_counts_once_and_where_it_was_last(table):
    send(table, "abcd")
    assert table.caches["x"].count_conversations(-1) == 1
    held_before = prompt("abcde")
    table.match(held_before, "x", None, 0.0)
    table.sent("r", held_before, "y", None, 0.0)
    assert [cache.count_conversations(-1) for cache in table.caches.values()] == [0, 1]


def test_all_of_it_is_bounded_and_a_prefix_in_use_stays(monkeypatch):
    for name in ("MAX_GENERATION", "MAX_CONVERSATIONS", "MAX_OPEN_CALLS"):
        monkeypatch.setattr(prefixes, name, 100)
    table = PrefixTable()
    for n in range(1000):
        send(table, "ab" if n % 5 == 0 else [n, -n], tenant=f"t{n}" if n % 5 else None, request_id=str(n))
    assert sum(len(uses) for each in (table._newer, table._older) for uses in each.values()) <= 200
    assert len(table._newer) + len(table._older) <= 50
    assert (len(table.calls), len(table.caches["x"].conversations)) == (100, 100)
    assert (held(table, "ab"), held(table, [1, -1], tenant="t1")) == (2, 0)


def test_of_a_long_list_few_hashes_are_kept_and_a_match_is_short_by_at_most_an_eighth():
    send(table := PrefixTable(), range(4000))
    assert table._size < 70
    assert held(table, [*range(2000), *range(-2000, 0)]) == pytest.approx(1875, abs=125)
    assert table.match(prompt(range(4001)), "x", None, 0.0).continues


def test_misses_of_a_fresh_prefix_teach_that_there_is_no_cache_and_silence_teaches_nothing():
    for cached_tokens, blocks in ((0, 0), (None, 8), (8000, 8)):
        table = PrefixTable()
        for _ in range(20):
            send(table, "abcdefgh")
            end(table, input_tokens=8000, cached_tokens=cached_tokens)
        assert held(table, "abcdefgh") == blocks


def taught(capacity_tokens, lifetime_s, retention=None):
    """One report in twenty is a miss for no reason."""
    retention, draw = retention or Retention(), random.Random(1)
    for _ in range(400):
        since, age_s = 10 ** draw.uniform(3, 6.5), 10 ** draw.uniform(0, 3.5)
        is_hit = since < capacity_tokens and age_s < lifetime_s and draw.random() > 0.05
        retention.learn(5000, since, age_s, is_hit)
    return retention


@pytest.mark.parametrize(("capacity_tokens", "lifetime_s"), [(50_000, None), (None, 300), (400_000, 100)])
def test_it_learns_which_limit_a_cache_has(capacity_tokens, lifetime_s):
    retention = taught(capacity_tokens or 1e12, lifetime_s or 1e12)
    assert retention.capacity_tokens == (capacity_tokens and pytest.approx(capacity_tokens, rel=0.4))
    assert retention.lifetime_s == (lifetime_s and pytest.approx(lifetime_s, rel=0.4))
    assert retention.chance(5000, 10_000, 30) > 0.95 > 0.05 > retention.chance(5000, 2e6, 2000)


def test_it_knows_nothing_at_first_and_follows_a_change():
    assert (Retention().capacity_tokens, Retention().lifetime_s) == (None, None)
    assert taught(500_000, 1e12, taught(20_000, 1e12)).capacity_tokens == pytest.approx(500_000, rel=0.4)


def test_misses_of_short_prefixes_say_nothing_of_long_ones():
    retention = Retention()
    for _ in range(20):
        retention.learn(500, 0, 1, False)
    assert retention.chance(500, 0, 1) < 0.01 < 0.95 < retention.chance(5000, 0, 1)
