"""What `selector batch` makes of its files, with no broker."""

import gzip
import json
from contextlib import closing

import pytest

from harness.builders import ROOT
from selector import load_policy
from streams.errors import BadInput, Failure
from streams.tools.batch import answers
from streams.tools.batch.answers import Tally
from streams.tools.batch.lines import MAX_LINE_CHARS, BadLine, RequestOptions, read_lines, request_bytes
from streams.tools.batch.output import Output
from streams.tools.batch.pause import pause_s
from streams.tools.batch.plan import Plan
from streams.tools.batch.progress import status_line
from streams.tools.batch.state import read_state
from streams.tools.batch.window import Window
from tests.batches import line, policy, read, write


def result(request_id="r", reason="completed", **fields):
    status = "ok" if reason == "completed" else "error"
    return {
        "request_id": request_id,
        "status": status,
        "reason": reason,
        "message": "m",
        "calls": [],
    } | fields


def answered(source, output, **reasons):
    """Writes the output that a run would, for the lines that are named."""
    rows = [
        answers.of_result(
            result(answers.new_id(each.digest), reasons[each.custom_id]), each.custom_id, each.number
        )
        for each in read_lines(source)
        if each.custom_id in reasons
    ]
    output.write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))


def to_do(source, output, retry="passing", redo_changed=False):
    with closing(Plan(source, output, {}, retry, redo_changed)) as plan, closing(Output(output)) as file:
        if plan.needs_rewrite:
            file.keep_only(plan.keeps)
        return [each.custom_id for each in plan.lines() if each]


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "in.jsonl", map(line, "abc"))


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.jsonl"


def test_a_bad_line_costs_only_itself(source):
    deep = json.dumps(line("deep", x="X")).replace('"X"', "[" * 400 + "]" * 400)
    cases = [
        ("{cut", "invalid_json"),
        ("[1]", "invalid_json"),
        (line("a"), None),
        (line("a", "again"), "duplicate_custom_id"),
        (line("b") | {"custom_id": 7}, "invalid_custom_id"),
        (line("c", url="/v1/images"), "invalid_url"),
        (line("d", url=[]), "invalid_url"),
        (line("e") | {"method": "GET"}, "invalid_method"),
        (line("f") | {"body": "hello"}, "invalid_body"),
        (line("g", model=3), "invalid_body"),
        (deep, "invalid_body"),
        (line("h", "x" * 800_000), "too_large"),
        ("x" * (2 * MAX_LINE_CHARS + 5), "too_large"),
        (line("half a pair \ud83d"), None),
    ]
    write(source, ["", *(given for given, _ in cases)])
    with source.open("ab") as file:
        file.write(json.dumps(line("é"), ensure_ascii=False).encode("latin-1"))
    with closing(Plan(source, None, {}, "passing", False)) as plan:
        found = [(each.number, each.code if isinstance(each, BadLine) else None) for each in plan.lines()]
    assert found == list(enumerate([*(code for _, code in cases), "invalid_json"], 2))


@pytest.mark.parametrize(
    ("encoding", "ending"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r"), ("utf-8", " \n\n")]
)
def test_files_as_people_save_them(source, output, encoding, ending):
    lines = [line("é\u2028"), line("b")]
    output.write_bytes(ending.join(json.dumps(each, ensure_ascii=False) for each in lines).encode(encoding))
    assert [each[1:] for each in read_lines(output)] == [
        each[1:] for each in read_lines(write(source, lines))
    ]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "It is empty"),
        (gzip.compress(b"{}", mtime=0), "gzip"),
        (b'[\n{"a": 1}\n]', "Line 1 is not one whole JSON"),
    ],
)
def test_another_kind_of_input_is_named(source, output, content, words):
    source.write_bytes(content)
    with pytest.raises(BadInput, match=words):
        to_do(source, output)


def test_the_request_of_a_line(source):
    (only,) = read_lines(write(source, [line("a", stream=True, stream_options={}, seed=3, tenant="x")]))
    assert json.loads(request_bytes(only, "r", RequestOptions("acme", None, None, 60))) == {
        "request_id": "r",
        "execute": True,
        "api": "chat",
        "model": "auto",
        "tenant": "acme",
        "deadline_ms": 60_000,
        "params": {"messages": [{"role": "user", "content": "a"}], "seed": 3, "tenant": "x"},
    }


@pytest.mark.parametrize(("retry", "again"), [("passing", ["b"]), ("all", ["b", "c"]), ("none", [])])
def test_which_failures_are_tried_again(source, output, retry, again):
    answered(source, output, a="completed", b="timeout", c="client_error")
    assert to_do(source, output, retry) == again
    assert [each["custom_id"] for each in read(output)] == [each for each in "abc" if each not in again]


def test_an_output_that_is_cut_anywhere_is_mended(source, output):
    answered(source, output, a="completed", b="completed")
    whole = output.read_bytes()
    first = whole.index(b"\n") + 1
    for size in range(first, len(whole) - 1, 3):
        output.write_bytes(whole[:size])
        assert (to_do(source, output), output.read_bytes()) == (["b", "c"], whole[:first])
    output.write_bytes(whole[:-1])
    assert (to_do(source, output), output.read_bytes()) == (["c"], whole)


def test_a_changed_line_is_not_taken_for_the_old_one(source, output):
    answered(source, output, a="completed", b="completed", c="client_error")
    respelt = json.dumps(line("a"), sort_keys=True, separators=(",", ":"))
    write(source, [line("c", "mended"), line("b", "changed"), respelt])
    before = output.read_bytes()
    with pytest.raises(BadInput, match=r"1 line of .* changed .* line 2, with the custom_id 'b'"):
        to_do(source, output)
    assert output.read_bytes() == before
    assert to_do(source, output, redo_changed=True) == ["c", "b"]
    assert [each["custom_id"] for each in read(output)] == ["a"]


def test_an_answer_stays_when_its_line_has_gone_but_another_input_is_refused(source, output):
    answered(source, output, a="completed", b="completed")
    assert to_do(write(source, map(line, "bd")), output) == ["d"]
    with pytest.raises(BadInput, match="another input"):
        to_do(write(source, map(line, "xy")), output)
    assert len(read(output)) == 2


@pytest.mark.parametrize(
    "content",
    ["notes", '{"id":"batch_req_123","custom_id":"a","response":null,"error":null}', '{"id":"batch_req_\n'],
)
def test_an_unrelated_output_is_left_alone(source, output, content):
    output.write_text(content)
    with pytest.raises(BadInput, match="was not written by"):
        to_do(source, output)
    assert output.read_text() == content


def test_an_input_that_changes_during_the_run_stops_it(source):
    with closing(Plan(source, None, {}, "passing", False)) as plan:
        write(source, [line("a"), line("b", "other")])
        with pytest.raises(Failure, match="at line 2"):
            list(plan.lines())


def test_one_run_at_a_time_also_after_a_rewrite(output):
    with closing(Output(output)) as first:
        first.keep_only(bool)
        with pytest.raises(BadInput, match="Another"):
            Output(output)


def test_the_stored_state_opens(tmp_path):
    state = read_state(ROOT / "tests/samples/batch-state-v1.json")
    with closing(Plan(ROOT / "examples/batch.jsonl", None, state.sent, "passing", False)) as plan:
        assert [(each.custom_id, each.is_accepted) for each in plan.sent.values()] == [
            ("france", True),
            ("peru", False),
        ]
    assert state.offsets["results"] == {0: 1, 1: 0}
    (newer := tmp_path / "state").write_text(state.model_dump_json().replace('"version":1', '"version":2'))
    with pytest.raises(BadInput, match="this version"):
        read_state(newer)


@pytest.mark.parametrize(
    ("body", "count"),
    [
        ({"choices": [{"finish_reason": "stop"}, {"finish_reason": "length"}]}, 1),
        ({"choices": [{"finish_reason": "stop"}, None]}, 0),
        ({"incomplete_details": {"reason": "max_output_tokens"}}, 1),
        ({"incomplete_details": {"reason": "content_filter"}}, 0),
        ({"stop_reason": "max_tokens"}, 1),
        ({"stop_reason": "end_turn"}, 0),
        (None, 0),
    ],
)
def test_answers_that_were_cut_off_are_counted(body, count):
    (tally := Tally()).add(answers.of_result(result(response=body), "a", 1))
    assert (tally.answered, tally.cut_off) == (1, count)


def test_every_line_that_will_be_reported_again_is_announced(source, output):
    answered(write(source, [line("a"), line("b")]), output, a="completed", b="invalid_field")
    write(source, [line("a"), line("b"), "{", line("a")])
    with closing(Plan(source, output, {}, "passing", False)) as plan:
        assert plan.describe().endswith("4 lines, 1 finished earlier, 1 to try again, 2 malformed.")


@pytest.mark.parametrize(
    ("limits", "tenant", "names", "age_s", "expected_s"),
    [
        ({"rpm": 2}, None, "abc", 20, 40),
        ({"rpm": 2}, None, "abc", 61, 0),
        ({"rpm": 2}, None, "abc", -500, 60),
        ({"rpm": 3}, None, "abc", 20, 0),
        ({"tpm": 299}, None, "abc", 20, 40),
        ({"tpm": 300}, None, "abc", 20, 0),
        ({"tpm": 1}, None, "a", 20, 0),
        ({}, "acme", "abc", 20, 40),
        ({}, None, "abc", 20, 0),
    ],
)
def test_the_pause_after_an_earlier_run(source, output, limits, tenant, names, age_s, expected_s):
    first, *_ = read_lines(write(source, [*map(line, names), "{"]))
    reply = {"usage": {"prompt_tokens": 70, "completion_tokens": 30}}
    write(output, [answers.of_result(result(answers.new_id(first.digest), response=reply), "a", 1)])
    loaded = load_policy(json.dumps(policy(**limits) | {"tenants": [{"name": "acme", "rpm": 2}]}))
    with closing(Plan(source, output, {}, "passing", False)) as plan:
        assert pause_s(loaded, tenant, plan, age_s) == expected_s


def test_unknown_spend_is_not_zero():
    tally, call = Tally(total=9), [{"status": "ok"}]
    tally.add(answers.of_result(result(calls=call, usage={}), "unpriced", 1))
    assert status_line(tally, 0, 5) == "1 of 9 done, 0 failed, spent an unknown amount, time left unknown"
    for each in (
        result(calls=call, usage={}, cost=1.5, currency="USD"),
        result(calls=call, usage={}, metered_cost=0.25, currency="USD", unmetered_calls=1),
        result(reason="timeout", calls=call, unmetered_calls=1),
        result(reason="server_error", calls=call, unmetered_calls=0),
    ):
        tally.add(answers.of_result(each, "x", 1))
    assert (
        status_line(tally, 5, 10) == "3 of 9 done, 2 failed, spent 1.75 USD + unknown for 3 lines, 8 s left"
    )


def test_the_window_on_the_embedded_broker_follows_sizes():
    def fill(window, size):
        count = 0
        while (partition := window.partition_for(size, 4)) is not None:
            window.take(partition, size)
            count += 1
        return count

    assert fill(Window(1000, is_embedded=False), 100) == 1000
    assert fill(Window(1000, is_embedded=False), 2**19) == 128
    assert fill(Window(1000, is_embedded=True), 700_000) == 4
    assert fill(Window(5000, is_embedded=True), 100) == 1000
