"""Block ids in traces, and `selector simulate` on servers with caches."""

import io
import json

import pytest

from harness.builders import ROOT
from harness.rig import selector
from selector import parse_event
from streams.tools.traffic.sources import from_trace
from streams.tools.traffic.table import BadLines
from streams.tools.traffic.traces import read_trace


@pytest.mark.parametrize(
    ("input_tokens", "ids", "expected"),
    [
        (1100, [0, 7, 9], [(512, 0), (1024, 7), (1100, 9)]),
        (1024, [0, 7], [(512, 0), (1024, 7)]),
        (513, [0.0, "7"], [(512, 0), (513, 7)]),
        (40, ["a", "b", 2**63], [(16, "a"), (32, "b"), (40, str(2**63))]),
        (300, [4], [(300, 4)]),
        (1000, [1, 2, 3], []),
        (1000, [], []),
        (0, [1], []),
    ],
)
def test_a_load_test_sends_block_ids_as_prefix_hashes(input_tokens, ids, expected):
    row = {"timestamp": 0, "input_length": input_tokens, "output_length": 5, "hash_ids": ids}
    (planned,) = from_trace(read_trace(io.BytesIO(json.dumps(row).encode()), "t", BadLines("t"), {}))
    request = parse_event(json.dumps(planned.request | {"type": "request", "request_id": "r"}))
    assert list(request.prefix_hashes or ()) == expected


def test_the_example_reports_the_cached_share(tmp_path):
    folder = ROOT / "examples/simulation"
    (tmp_path / "s.yaml").write_text(
        (folder / "caches.yaml").read_text().replace("seconds: 240", "seconds: 60")
    )
    result = selector("simulate", "s.yaml", "--config", folder / "replicas.yaml", "--json", cwd=tmp_path)
    shares = {each["router"]: each["cached_share"] for each in json.loads(result.stdout)}
    assert min(shares["cache-aware"], shares["llm-d"]) > shares["least-busy"] + 0.1
    assert f"{shares['llm-d']:.1%}" in (tmp_path / "simulation.html").read_text()
