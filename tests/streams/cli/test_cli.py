import json
import re
import signal
import subprocess

import pytest

from harness.broker import free_port
from harness.builders import ROOT
from harness.rig import SELECTOR, selector

QUICKSTART = ROOT / "examples/quickstart.yaml"


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["config", "validate", "--config", "absent.yaml"], 2, "Cannot read absent.yaml"),
        (["config", "validate", "--config", ROOT / "pyproject.toml"], 2, "not valid YAML"),
        (["replay", "absent.jsonl", "--config", QUICKSTART], 2, "No such file"),
        (["replay", "-", "--config", QUICKSTART, "--table", "--json"], 2, "leave out"),
        (["run", "--config", QUICKSTART, "--broker", "kafka"], 2, "HOST:PORT"),
        (["run", "--config", QUICKSTART, "--broker", f"127.0.0.1:{free_port()}"], 1, "Cannot reach Kafka"),
    ],
    ids=range(6),
)
def test_mistakes_get_a_few_plain_lines(arguments, code, message):
    result = selector(*arguments)
    assert (result.returncode, result.stdout) == (code, "")
    assert message in result.stderr
    assert len(result.stderr.splitlines()) <= 4


def test_options_are_environment_variables_too():
    assert "is valid" in selector("config", "validate", env={"SELECTOR_CONFIG": QUICKSTART}).stdout


def test_replay_reports_bad_lines_and_runs_the_rest(tmp_path):
    lines = [
        '\ufeff{"type": "request", "request_id": "a", "time": 100}',
        "",
        "oops",
        '{"type": "completion", "request_id": "a", "time": 101, "ttft_ms": 5000}',
        '{"type": "request", "request_id": "b", "input_tokens": -1}',
        '{"type": "request", "request_id": "c", "time": 99}',
    ]
    (tmp_path / "e.jsonl").write_text("\r\n".join(lines))
    result = selector("replay", "e.jsonl", "--config", QUICKSTART, cwd=tmp_path)
    decisions = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(d.get("model"), d["time"]) for d in decisions] == [("small", 100), (None, 101), ("large", 101)]
    assert (result.returncode, re.findall(r"e.jsonl:(\d)", result.stderr)) == (1, ["3", "5"])


def test_replay_answers_a_pipe_line_by_line():
    command = [SELECTOR, "replay", "-", "--config", QUICKSTART]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        for request_id in "ab":
            print(json.dumps({"type": "request", "request_id": request_id}), file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["request_id"] == request_id


def test_replay_as_a_table_streams_and_keeps_text_printable(tmp_path):
    (tmp_path / "p.yaml").write_text("""
        providers: {models: [{name: A, backend_refs: [{name: us, region: us}, {name: eu, region: eu}]}]}
        routing:
          decisions:
            - {name: chat, priority: 1, modelRefs: [{model: A}]}
            - {name: fixed, plugins: [{type: fast_response, configuration: {message: Closed.}}]}
    """)
    rows = [
        (
            {"request_id": "a", "region": "eu"},
            "a           chat   A/eu       declared_order          A/us: region",
        ),
        (
            {"request_id": "日本", "region": "mars"},
            "日本        chat   (refused)  no_eligible_candidates  A: region",
        ),
        ({"request_id": "b\n\x1b[2J", "route": "fixed"}, r"b\n\x1b[2J  fixed  (no call)  fast_response"),
        ({"request_id": "a-longer-id", "route": "x"}, "a-longer-id  -      (refused)  unknown_route"),
    ]
    command = [SELECTOR, "replay", "-", "--config", tmp_path / "p.yaml", "--table"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8"
    ) as process:
        for n, (request, row) in enumerate(rows):
            print(json.dumps({"type": "request"} | request), file=process.stdin, flush=True)
            if n == 0:
                assert process.stdout.readline().split() == [
                    "Request",
                    "Route",
                    "Choice",
                    "Reason",
                    "Rejected",
                ]
            assert process.stdout.readline() == f"{row}\n"


def test_the_demo_shows_a_model_lose_traffic_and_win_it_back(tmp_path):
    result = selector("demo", "--seconds", 14, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    before, slow, after = (
        int(share) for share in re.findall(r"^\W+[a-z ]+\W+(\d+)%", result.stdout, re.MULTILINE)
    )
    assert slow + 10 < min(before, after)
    assert list(tmp_path.iterdir()) == []


def test_init_writes_a_policy_without_warnings_and_never_overwrites(tmp_path):
    assert selector("config", "init", cwd=tmp_path).returncode == 0
    result = selector("config", "validate", "--config", "selector.yaml", cwd=tmp_path)
    assert (result.stderr, "adaptive" in result.stdout) == ("", True)
    assert "exists already" in selector("config", "init", cwd=tmp_path).stderr


def test_bind_checks_minimum_candidates_and_prints_no_secret(tmp_path):
    recipe = {
        "name": "panel",
        "routing": {"decisions": [{"name": "all", "algorithm": {"minimum_candidates": 2}}]},
    }
    models = [{"name": name, "backend_refs": [{"api_key": "SECRET"}]} for name in "AB"]
    (tmp_path / "in.yaml").write_text(json.dumps({"providers": {"models": models}, "recipes": [recipe]}))
    arguments = [
        "config",
        "bind",
        "--config",
        "in.yaml",
        "--recipe",
        "panel",
        "--bindings",
        "b.yaml",
        "--name",
        "door",
        "-o",
        "out.yaml",
    ]
    for listed, code in (("[A]", 2), ("[A, B]", 0)):
        (tmp_path / "b.yaml").write_text(f"all: {listed}")
        result = selector(*arguments, cwd=tmp_path)
        assert (result.returncode, "SECRET" in result.stdout + result.stderr) == (code, False)
    request = '{"type": "request", "request_id": "r", "model": "door"}'
    assert (
        json.loads(selector("replay", "-", "--config", "out.yaml", input=request, cwd=tmp_path).stdout)[
            "route"
        ]
        == "all"
    )


def test_ctrl_c_ends_the_demo_with_its_summary():
    with subprocess.Popen(
        [SELECTOR, "demo", "--seconds", "20"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        next(line for line in process.stderr if "requests" in line)
        process.send_signal(signal.SIGINT)
        out, errors = process.communicate()
    assert (process.returncode, "Routed" in out, "Traceback" in errors) == (0, True, False)
