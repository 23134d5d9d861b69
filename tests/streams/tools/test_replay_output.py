"""What `replay` tells about a recording, beyond its decisions."""

import io
import json

import pytest

from harness.builders import document, policy_of
from selector import Engine, Request
from selector.analysis.comparison import Comparison
from streams.cli.decision_table import DecisionTable
from streams.tools.replay import Replay
from streams.tools.traffic.recording import EventFile

POLICY = policy_of(document({"A": {}}))


def decided(**fields):
    return Engine(POLICY).route(Request(**{"request_id": "r"} | fields), 1000.0)


def test_the_table_fits_its_header_to_long_ids_and_marks_previews():
    decisions = [decided(request_id="a" * 32, preview=True), decided(request_id="b" * 32)]
    text = b"".join(DecisionTable(POLICY, "utf-8").lines(iter(decisions))).decode()
    header, preview, call = text.splitlines()
    assert header.index("Choice") == preview.index("A/A") == call.index("A/A")
    assert preview.endswith("(preview)") and "preview" not in call
    assert b"".join(DecisionTable(POLICY, "utf-8").lines(iter([]))).startswith(b"Request")


@pytest.mark.parametrize(
    ("live", "told"),
    [
        ({}, []),
        ({"reason": "least_risk"}, ["1 decisions make the live choice, but for another reason"]),
        ({"deployment_reason": "prefix_cache"}, ["1 decisions make the live choice, but for another reason"]),
        (
            {"reason": "least_risk", "deployment": "other"},
            ["1 decisions differ from those that were given live under this policy"],
        ),
    ],
)
def test_a_replay_says_where_it_departs_from_the_live_decision(live, told):
    author = {"source": {"run": "x"}, "telemetry": {"worker": "w", "partitions": [0]}}
    lines = [
        {"type": "recording", "version": 1},
        {"type": "request", "request_id": "r", "recorded": {"clock": 1000.0}},
        decided() | author | live,
    ]
    run = Replay(EventFile(io.BytesIO("\n".join(map(json.dumps, lines)).encode()), "file"), POLICY, 0)
    assert len(list(run.decisions())) == 1
    assert [caveat.partition(".")[0] for caveat in run.caveats()] == told


@pytest.mark.parametrize(
    ("changed", "named"),
    [
        ({"deployment": "b"}, "deployment"),
        ({"lora_name": "x"}, "LoRA adapter"),
        ({"deployment": "b", "reasoning_effort": "low"}, "deployment and reasoning effort"),
    ],
)
def test_a_change_within_a_model_names_only_what_changed(changed, named):
    change = Comparison(POLICY, POLICY).add(decided(), decided() | changed | {"live": {"changed": True}})
    assert change["why"] == f"the same model with another {named}"
