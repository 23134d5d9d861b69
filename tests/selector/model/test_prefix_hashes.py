import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from xxhash import xxh3_64_hexdigest

from selector import Request, conversation_key, parse_event, prefix_hashes

MARK = {"cache_control": {"type": "ephemeral"}}
TOOL = {"name": "look", "description": "Looks it up."}


def said(role, content, **keys):
    return {"role": role, "content": content} | keys


def request(*messages, **fields):
    return Request(request_id="r", messages=list(messages), **fields)


def hashes(*messages, **fields):
    return prefix_hashes(request(*messages, **fields))


def shared(one, other):
    return max((end for end, _ in set(one) & set(other)), default=0)


def test_each_hash_is_of_the_tenant_and_all_bytes_before_it():
    data = b"\0system\0rules" + b"\0user\0" + b"q" * 600 + b"\0assistant\0a" + b"\0user\0b"
    turns = said("system", "rules"), said("user", "q" * 600), said("assistant", "a"), said("user", "b")
    assert hashes(*turns, tenant="acme") == [
        (end, xxh3_64_hexdigest(b"acme\0" + data[:end])) for end in (13, 256, 512, 619, 638)
    ]


def test_a_change_alters_every_later_hash_and_no_earlier_one():
    one, other = (hashes(said("user", "a" * 600 + letter + "a" * 100_000)) for letter in "xy")
    assert set(one) & set(other) == set(one[:2])
    assert len(one) == 25


@pytest.mark.parametrize(
    "other",
    [{"tools": [TOOL]}, {"tenant": "acme"}, {"system": "Be brief."}, {"instructions": "Be brief."}],
    ids=lambda other: next(iter(other)),
)
def test_what_comes_before_the_messages_counts(other):
    question = said("user", "a" * 2000)
    assert shared(hashes(question), hashes(question, **other)) == 0


def test_conversations_share_their_tools_and_instructions():
    one, other = (hashes(said("system", "rules"), said("user", text), tools=[TOOL]) for text in "xy")
    assert shared(one, other) == len(json.dumps([TOOL], separators=(",", ":"))) + 13


def test_cache_markers_change_nothing():
    def turns(mark):
        result = {"type": "tool_result", "content": [{"type": "text", "text": "found"} | mark]} | mark
        parts = [{"type": "text", "text": "hello"} | mark, {"type": "image", "source": {}} | mark, result]
        return hashes(said("user", parts, **mark), tools=[TOOL | mark])

    assert turns(MARK) == turns({})
    assert hashes(said("user", [{"type": "text", "text": "hello"} | MARK])) == hashes(said("user", "hello"))


@pytest.mark.parametrize("wrap", [lambda part: part, lambda part: {"type": "tool_result", "content": [part]}])
def test_an_image_counts_by_its_identity_and_not_its_bytes(wrap):
    small, large = (hashes(said("user", [wrap({"type": "image", "data": "x" * n})])) for n in (1, 50_000))
    assert small[-1][0] == large[-1][0]
    assert small[-1][1] != large[-1][1]


def test_a_reply_of_several_items_is_one_turn():
    first = [said("user", "weather?")]
    reply = [{"type": "reasoning", "id": "1"}, {"type": "function_call", "name": "look"}]
    assert hashes(*first)[-1] in hashes(*first, *reply, {"type": "function_call_output", "output": "rain"})


def test_a_bare_prompt_is_a_message_and_no_prompt_has_no_hashes():
    assert hashes(prompt="hello") == hashes(said("user", "hello"))
    assert (hashes(tools=[TOOL]), conversation_key(request())) == ([], None)


def test_the_key_of_a_conversation_is_its_tenant_and_opening():
    opening = said("system", "rules"), said("user", "one")
    key = conversation_key(request(*opening))
    assert conversation_key(request(*opening, said("assistant", "a"), said("user", "b"))) == key
    others = request(*opening, tenant="acme"), request(opening[1]), request(opening[0], said("user", "two"))
    assert len({key, *map(conversation_key, others)}) == 4


def test_deep_nesting_and_half_a_surrogate_pair_are_hashed():
    deep = "\ud83d"
    for _ in range(190):
        deep = [deep]
    assert hashes(said("user", deep, name=deep), said("user", "\ud83d"), tools=[{"schema": deep}])


KEYS = st.sampled_from(["role", "content", "type", "text", "cache_control", "x"])
VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.sampled_from(["", "system", "assistant", "image", "é"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.dictionaries(KEYS, VALUES, max_size=3), min_size=1, max_size=4))
def test_any_messages_give_hashes_that_an_event_can_carry(messages):
    found = hashes(*messages)
    ends = [end for end, _ in found]
    assert ends == sorted(set(ends))
    event = json.dumps({"type": "request", "request_id": "r", "prefix_hashes": found})
    assert parse_event(event).prefix_hashes == found != []
    assert conversation_key(request(*messages))


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 3000), min_size=3, max_size=9))
def test_each_turn_has_the_last_hash_of_the_turn_before(lengths):
    turns = [said(("user", "assistant")[n % 2], "é" * length) for n, length in enumerate(lengths)]
    for count in range(3, len(turns) + 1, 2):
        assert hashes(*turns[: count - 2])[-1] in hashes(*turns[:count])


@pytest.mark.parametrize(
    ("sent", "read"),
    [
        (["a", 7], ["a", 7]),
        ([[16, "a"], [32, 2**64 - 1]], [(16, "a"), (32, 2**64 - 1)]),
        *((bad, None) for bad in ("ab", {}, [[0, "a"]], [[16, "a"], "b"], [None], ["x" * 129], [2**64])),
        (list(range(4097)), None),
    ],
    ids=range(10),
)
def test_malformed_hashes_are_ignored(sent, read):
    event = json.dumps({"type": "request", "request_id": "r", "prefix_hashes": sent})
    assert parse_event(event).prefix_hashes == read
