"""A worker parses the usual events into structs. Nothing may tell them from pydantic's models but their speed."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from selector import Completion, InvalidEvent, Request, parse_event
from selector.model.events import REPORTS, REQUESTS
from selector.model.structs import parse_for_engine

KINDS = {Request: REQUESTS, Completion: REPORTS}
NUMBERS = [0, 1, -1, 16, 17, 99, 100, 599, 600, 1024, 1025, 10**9, 10**9 + 1, 2592 * 10**6, 2592 * 10**6 + 1]
NUMBERS += [
    32_503_680_000,
    32_503_680_001,
    2**64,
    10**400,
    0.5,
    100.0,
    -0.0,
    1e308,
    float("nan"),
    float("inf"),
]
TEXTS = [
    "",
    "a",
    " a ",
    "a\n",
    "é" * 256,
    "a" * 249,
    "a" * 250,
    "a" * 257,
    "\ud83d",
    "😀",
    "\0",
    "5",
    "2026-01-01T00:00:00Z",
]
TEXTS += ["request", "completion", "started", "ok", "OK", "timeout", "tool_loop"]
SCALARS = [None, True, False, *NUMBERS, *TEXTS]
VALUES = [
    *SCALARS,
    *([each] for each in SCALARS),
    *({"k": each} for each in SCALARS),
    *([{"role": each}] for each in SCALARS),
    *([[each, "hash"]] for each in NUMBERS),
    *([[5, each]] for each in SCALARS),
    *(
        {part: sizes}
        for part in ("prompt", "other")
        for sizes in ([1, 2, 3], [2, 1, 3], [1, 3, 2], [1, 2], [-1, 0, 1])
    ),
    *([], {}, ["a"] * 256, ["a"] * 257, [[1, "h"]] * 4097, [{}] * 10_001),
    *({str(n): "v" for n in range(count)} for count in (256, 257)),
]


def read(parse, data, kind):
    """`repr` tells 1 from 1.0 and a list from a tuple."""
    try:
        event = parse(data, KINDS[kind], kind)
    except InvalidEvent as fault:
        return fault.cause, str(fault), fault.request_id
    return repr([getattr(event, name, None) for name in kind.model_fields])


def is_struct(data, kind):
    return not isinstance(parse_for_engine(data, KINDS[kind], kind), kind)


@pytest.mark.parametrize("kind", KINDS)
def test_each_field_reads_each_value_as_pydantic_does(kind):
    for name in (*kind.model_fields, "maxTokens", "unknown"):
        for value in VALUES:
            data = json.dumps({"request_id": "r", name: value}).encode()
            assert read(parse_for_engine, data, kind) == read(parse_event, data, kind), data[:200]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "data",
    [
        None,
        b"",
        b"[]",
        b"{}",
        b'\xef\xbb\xbf{"request_id": "r"}',
        b'{"request_id": "r"} x',
        b'{"request_id": "r",}',
        b'{"request_id": "\xff"}',
        b'{"request_id": "\xed\xa0\xbd"}',
        b'{"request_id": "r", "\xff": 1}',
        b'{"request_id": "a\tb"}',
        b'{"request\\u005fid": "r"}\r\n',
        b'{"request_id": "r", "request_id": "s"}',
        b'{"request_id": "r", "model": "a", "model": null}',
        b'{"request_id": "r", "input_tokens": 1e2}',
        b'{"request_id": "r", "input_tokens": -0}',
        b'{"request_id": "r", "input_tokens": 01}',
        b'{"request_id": "r", "time": 1e999}',
        b'{"request_id": "r", "metadata": {"a": "x", "a": true}}',
        b'{"request_id": "r", "temperature": ' + b"9" * 5000 + b"}",
        b'{"request_id": "r", "metadata": ' + b"[" * 5000 + b"}",
    ],
    ids=lambda data: repr(data)[:60],
)
def test_odd_json_is_read_as_pydantic_does(data, kind):
    assert read(parse_for_engine, data, kind) == read(parse_event, data, kind)


@settings(max_examples=200)
@given(st.floats(0, 3e9), st.text(max_size=8), st.booleans())
def test_numbers_and_text_keep_their_values(number, text, is_ascii):
    data = json.dumps({"request_id": text, "time": number, "ttft_ms": number}, ensure_ascii=is_ascii).encode()
    assert read(parse_for_engine, data, Completion) == read(parse_event, data, Completion)


def test_the_usual_events_become_structs():
    asked = {
        "route": "r",
        "input_estimate": {"prompt": [1, 2, 3]},
        "prefix_hashes": [[64, "ab"]],
        "tenant": None,
    }
    ended = {"type": "completion", "status": "ok", "ttft_ms": 3, "headers": {"retry-after": "1"}}
    assert is_struct(json.dumps({"request_id": "r"} | asked).encode(), Request)
    assert is_struct(json.dumps({"request_id": "r"} | ended).encode(), Completion)
    assert not is_struct(b'{"request_id": "r", "max_tokens": 5}', Request)


def test_a_struct_copies_dumps_and_hides_its_prompt_as_the_model_does():
    data, update = b'{"request_id": "r", "prompt": "secret", "region": "eu"}', {"region": None, "tools": [{}]}
    struct, model = parse_for_engine(data, REQUESTS, Request), parse_event(data, REQUESTS, Request)
    assert struct.model_copy(update=update).model_dump() == model.model_copy(update=update).model_dump()
    assert (struct.region, "secret" in f"{struct} {struct!r}") == ("eu", False)
