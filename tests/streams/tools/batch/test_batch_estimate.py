"""`selector batch --dry-run`"""

import re

import pytest
import yaml
from click.testing import CliRunner

from harness.builders import calling, document
from streams.cli import cli
from tests.batches import line, policy, write


@pytest.fixture
def dry_run(tmp_path):
    def run(config, lines, *options):
        (path := tmp_path / "policy.yaml").write_text(yaml.safe_dump(config))
        source, output = write(tmp_path / "in.jsonl", lines), tmp_path / "out.jsonl"
        ran = CliRunner().invoke(
            cli, map(str, ["batch", source, "-o", output, "--config", path, "--dry-run", *options])
        )
        assert not output.exists()
        return ran.exit_code, ran.output

    return run


def lines(count, **body):
    return [line(f"n{n}", "Hello", **body) for n in range(count)]


def test_cost_and_time_by_hand(dry_run):
    config = policy(max_inflight=2)
    config["providers"]["models"][0]["pricing"] = {"prompt_per_1m": 0, "completion_per_1m": 1000}
    status, text = dry_run(config, lines(10, max_tokens=100))
    # Five rounds of two calls, each of 1 s + 100 / 50 s.
    assert (status, "Likely cost: 1.00 USD." in text, "Likely time: 15 s. Lines wait" in text) == (
        0,
        True,
        True,
    )
    assert "Likely time: 6 s. No limit" in dry_run(policy(), lines(10, max_tokens=100), "--window", 5)[1]
    text = dry_run(config, lines(10, max_tokens=1000, n=2))[1]
    assert "Likely cost: 10.24 USD. With the longest replies" in text
    assert "and a high estimate of input: 20.00 USD.\nInput tokens are estimated." in text
    assert "longest" not in dry_run(config, lines(10))[1]


@pytest.mark.parametrize(
    ("limits", "words"),
    [
        ([4, 512], "as long as each line allows, calls"),
        ([None, 513], "of 512 tokens, calls"),
        ([4, None], "of 512 tokens, or a line's own limit"),
    ],
)
def test_the_assumed_length_is_the_one_that_was_used(dry_run, limits, words):
    given = [line(f"n{limit}", max_tokens=limit) for limit in limits]
    assert f"This assumes replies {words}" in dry_run(policy(), given)[1]


def test_a_refused_line_is_named(dry_run):
    text = dry_run(policy(), [line("a"), line("b", messages="Hello")])[1]
    assert "1 invalid_field: Line 2 (custom_id 'b'): messages: " in text


def test_a_full_model_overflows_unless_one_is_named(dry_run):
    cheap = {"price": 1, "backend_refs": [{"base_url": "http://127.0.0.1:9/v1", "rpm": 5}]}
    dear = {"price": 9, "backend_refs": [{"base_url": "http://127.0.0.1:9/v1"}]}
    config = document({"A": cheap, "B": dear}, {"type": "static"})
    assert "B: 3 lines" in dry_run(config, lines(8))[1]
    assert "A: 8 lines" in dry_run(config, lines(8), "--model", "A")[1]


def test_a_rate_limit_sets_the_time(dry_run):
    text = dry_run(policy(rpm=60), lines(300, max_tokens=10))[1]
    assert re.search(r"Likely time: (\d+) min", text)[1] == "5"


def test_what_is_unknown_is_said_to_be(dry_run):
    config = policy()
    del config["providers"]["models"][0]["pricing"]
    assert "Likely cost: an unknown amount." in dry_run(config, lines(2))[1]
    text = dry_run(
        document({"A": {"price": 1}, "B": {"price": 1}}, {"type": "ratings"}, **calling()), lines(2)
    )[1]
    assert ("Likely cost: an unknown amount." in text, "Likely time: unknown." in text) == (True, True)


def test_lines_that_would_fail_are_counted(dry_run):
    config = policy() | {"tenants": [{"name": "acme", "budget": {"amount": 0.0025, "period": "month"}}]}
    given = ["{", line("x", model="nobody"), *lines(10, max_tokens=500)]
    status, text = dry_run(config, given, "--tenant", "acme")
    assert status == 3
    assert re.findall(r"^  (\d+) (\w+):", text, re.MULTILINE) == [
        ("6", "tenant_budget"),
        ("1", "invalid_json"),
        ("1", "unknown_model"),
    ]


def test_a_guards_signal_is_computed_as_in_a_real_run(dry_run):
    config = policy() | {"guards": [{"when": {"type": "pii", "name": "strict"}, "refuse": True}]}
    config["routing"]["signals"] = {"pii": [{"name": "strict"}]}
    long = "word " * 4000  # too long to be scanned without a job
    text = dry_run(config, [line("a", long), line("b", long), line("c", f"{long} kim@example.com")])[1]
    assert ("1 line would fail" in text, ": 2 lines, " in text) == (True, True)
