import gzip
import io
import json
import random

import pytest

from harness.builders import PROTECTED, ROOT, document, multi_factor, policy_of, public_data
from harness.rig import selector, until
from selector.analysis.simulation.scenario import load_scenario
from streams.errors import BadInput
from streams.tools.traffic.report import report, shares
from streams.tools.traffic.simulate import arrivals_of, results
from streams.tools.traffic.table import BadLines
from streams.tools.traffic.traces import read_trace

TRACE = (ROOT / "examples/trace.csv").read_text()
CLEAN = [(0, 1200, 80), (0.25, 350, 40), (0.4, 41000, 300), (1.1, 900, 120), (1.5, 2400, 60)]


def arrivals(data, **names):
    bad = BadLines("t")
    return [tuple(each[:3]) for each in read_trace(io.BytesIO(data), "t", bad, names)], bad.count


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TRACE.replace("\n", "\r\n"),
        "Exported on Monday\n\n" + TRACE.replace(",", ";").replace("\n", "\n;;\n"),
        TRACE.upper().replace("_", " ").replace(",", "\t"),
        TRACE.replace("41000", '"41,000"').replace(",350", ", 350.0"),
        TRACE.replace("2026-01-15", "15/01/2026"),
        TRACE.replace("2026-01-15 09:00:0", "176846760"),
    ],
    ids=range(6),
)
def test_a_trace_as_people_save_it(text):
    assert arrivals(text.encode()) == (CLEAN, 0)


@pytest.mark.parametrize(
    ("old", "new"),
    [("2026-01-15 09:00:01.500", "02/03/2026 09:00"), ("2400", "2.400"), ("2400", "2,400"), ("2400", "")],
)
def test_an_ambiguous_row_is_named_and_the_rest_are_kept(old, new):
    assert arrivals(TRACE.replace(old, new).encode()) == (CLEAN[:4], 1)


def test_columns_can_be_named():
    data = TRACE.replace("input_tokens", "size").encode()
    with pytest.raises(BadInput, match="no column for input_tokens"):
        arrivals(data)
    assert arrivals(data, input_tokens="size") == (CLEAN, 0)


@pytest.mark.parametrize(
    ("name", "count", "seconds"),
    [
        ("azure-llm-2023/AzureLLMInferenceTrace_conv.csv", 19_366, 3501.7),
        ("mooncake/conversation_trace.jsonl", 12_031, 3537),
    ],
)
def test_the_public_traces(name, count, seconds):
    rows, bad = arrivals(public_data(name).read_bytes())
    assert (len(rows), bad, rows[-1][0]) == (count, 0, pytest.approx(seconds, abs=0.5))


def comparable(decisions):
    return [
        {key: value for key, value in each.items() if key not in ("telemetry", "source")}
        for each in decisions
    ]


@pytest.mark.parametrize(
    "algorithm", [{"type": "adaptive"}, multi_factor(probe_rate=0.1)], ids=["adaptive", "multi_factor"]
)
def test_a_recording_replays_to_the_decisions_that_were_given_live(real_kafka, rig, algorithm):
    backends = {"backend_refs": [{"name": "x", "weight": 2}, {"name": "y"}], "context_window_size": 60}
    rig.configure(document({"A": backends, "B": {}, "C": {}}, algorithm, **PROTECTED))
    rig.start("--seed", 7)
    draw, sent = random.Random(1), 0
    for _ in range(40):
        for sent in range(sent + 1, sent + 16):  # noqa: B020
            messages = [
                {"role": draw.choice(["user", "user", "tool"]), "content": "SECRET" * draw.randrange(60)}
            ]
            rig.send(
                "requests",
                {
                    "request_id": f"r{sent}",
                    "messages": messages,
                    "session_id": draw.choice([None, f"s{sent % 9}"]),
                },
            )
        for decision in [d for d in rig.read("decisions", sent - 5)[-15:] if "model" in d]:
            status = draw.choice(["ok"] * 20 + ["server_error"])
            rig.complete(
                decision, ttft_ms=draw.lognormvariate(5, 1), status=status, headers={"set-cookie": "SECRET"}
            )
    rig.ask(input_tokens="many")
    live = sorted(rig.read("decisions", sent + 1), key=lambda decision: decision["source"]["sequence"])

    recorded = selector("record", *rig.flags, "--since", "10m", "-o", rig.folder / "r.jsonl.gz")
    assert recorded.returncode == 0, recorded.stderr
    assert b"SECRET" not in gzip.decompress((rig.folder / "r.jsonl.gz").read_bytes())
    replayed = selector("replay", rig.folder / "r.jsonl.gz", "--config", rig.config)
    assert replayed.returncode == 0, replayed.stderr
    assert comparable(map(json.loads, replayed.stdout.splitlines())) == comparable(live)
    assert "SECRET" in selector("record", *rig.flags, "--prompts").stdout


def test_a_stored_recording_of_version_1_still_replays():
    sample = ROOT / "tests/samples/recording-v1.jsonl"
    live = [line for line in map(json.loads, sample.read_text().splitlines()) if line["type"] == "decision"]
    replayed = selector("replay", sample, "--config", ROOT / "examples/quickstart.yaml").stdout.splitlines()
    assert [(d["request_id"], d["model"], d["scores"]) for d in map(json.loads, replayed)] == [
        (d["request_id"], d["model"], d["scores"]) for d in live
    ]


def test_load_from_a_trace_a_recording_and_a_topic(real_kafka, rig):
    worker = rig.start()

    def load(*arguments, code=0):
        result = selector("load", *arguments, *rig.flags, "--json")
        assert result.returncode == code, result.stderr
        return json.loads(result.stdout)

    paced = load(ROOT / "examples/trace.csv", "--speed", 2)
    assert (paced["sent"], paced["unanswered"], paced["duplicates"], paced["completions"]) == (5, 0, 0, 5)
    assert paced["seconds"] >= 0.75
    selector("record", *rig.flags, "-o", rig.folder / "r.jsonl")
    assert load(rig.folder / "r.jsonl", "--flat-out", "--completions", "recorded")["completions"] == 5
    assert (
        load("--from-topic", rig.topic("requests"), "--rate", 200, "--max-p99-ms", 0.001, code=1)["sent"]
        == 10
    )
    until(lambda: worker.status()["reports"] == {"applied": 20})
    assert load(ROOT / "examples/trace.csv", "--flat-out", "--route", "nope", code=1)["refusals"] == {
        "unknown_route": 5
    }
    worker.stop()
    assert load(ROOT / "examples/trace.csv", "--flat-out", "--wait", 0.3, code=1)["unanswered"] == 5


def test_a_shadow_policy_decides_beside_the_live_one_and_touches_nothing(rig):
    rig.configure(document({"A": {}, "B": {}}))
    (rig.folder / "other.yaml").write_text(json.dumps(document({"B": {}, "A": {}})))
    worker = rig.start("--shadow", "other.yaml")
    rig.complete(rig.ask(partition=0), ttft_ms=50)
    until(lambda: worker.status()["reports"])
    rig.ask(explain=True, partition=0)
    shadow = rig.read("shadow", 2)[1]
    assert (shadow["model"], shadow["live"]["model"], shadow["live"]["changed"]) == ("B", "A", True)
    assert shadow["candidates"]["A"]["ttft_ms"] == 50
    assert shadow["candidates"]["B"] == {"samples": 0, "inflight": 0}
    assert worker.status()["models"]["B"]["inflight"] == 0


def test_replay_against_another_policy(tmp_path):
    before = ROOT / "examples/three-tiers.yaml"
    (tmp_path / "after.yaml").write_text(before.read_text().replace("min_score: 90", "min_score: 95"))
    arguments = [
        "replay",
        ROOT / "examples/three-tiers.jsonl",
        "--config",
        before,
        "--against",
        tmp_path / "after.yaml",
    ]
    change, summary = map(json.loads, selector(*arguments, "--json").stdout.splitlines())
    assert (change["request_id"], change["why"]) == ("migration", "balanced is now rejected: quality_floor")
    # 100,000 tokens in and 8,000 out, at 5 and 25 in place of 1 and 4
    assert summary["after"]["cost"] - summary["before"]["cost"] == pytest.approx(0.7 - 0.132)
    assert "latencies belong to the old choices" in selector(*arguments).stdout


def test_a_repeated_request_counts_once_in_a_comparison():
    config = ROOT / "examples/quickstart.yaml"
    events = '{"type": "request", "request_id": "same", "input_tokens": 9}\n' * 3
    compared = selector("replay", "-", "--config", config, "--against", config, "--json", input=events)
    assert json.loads(compared.stdout)["requests"] == 1


def test_a_line_that_is_not_utf_8_costs_only_itself(tmp_path):
    lines = [f'{{"type": "request", "request_id": "{name}"}}\n' for name in ("è", "a", "é", "b")]
    told = {}
    for encoding in ("latin-1", "utf-16"):
        (tmp_path / "events").write_text("".join(lines), encoding)
        told[encoding] = selector(
            "replay", tmp_path / "events", "--config", ROOT / "examples/quickstart.yaml"
        )
        assert "not UTF-8" in told[encoding].stderr
    assert [json.loads(line)["request_id"] for line in told["latin-1"].stdout.splitlines()] == ["a", "b"]


def test_simulate_writes_a_report_in_which_names_stay_text(tmp_path):
    scenario = (ROOT / "examples/simulation/scenario.yaml").read_text().replace("seconds: 600", "seconds: 30")
    (tmp_path / "s.yaml").write_text(scenario.replace("A slowdown", "<script>$^"))
    result = selector(
        "simulate", "s.yaml", "--config", ROOT / "examples/simulation/adaptive.yaml", "--json", cwd=tmp_path
    )
    routers = [each["router"] for each in json.loads(result.stdout)]
    assert routers == ["adaptive", "weighted-random", "least-busy", "peak-ewma", "all-seeing"]
    page = (tmp_path / "simulation.html").read_text()
    assert (page.count("src="), page.count('src="data:'), "<script>" in page) == (3, 3, False)
    assert "The all-seeing router knows" in page


def test_a_report_of_32_models_tells_each_apart_and_gives_its_figures():
    names = [f"_model-{n}" for n in range(32)]  # matplotlib takes an underscore to mean "no legend"
    providers = [
        {"model": name, "ttft_ms": 100 + n, "tpot_ms": 1, "scatter": 0} for n, name in enumerate(names)
    ]
    arrivals = {"rate": 5, "input_tokens": 10, "output_tokens": 10}
    text = json.dumps({"name": "s", "seconds": 10, "arrivals": arrivals, "providers": providers})
    scenario = load_scenario(text.encode(), "s.yaml")
    policy = policy_of(document({name: {} for name in names}, refs=[{"model": names[31]}]))
    outcomes = list(results(scenario, {"p": policy}, {}, arrivals_of(scenario, ROOT, 0), 0, baselines=False))
    figure = shares(scenario, outcomes)
    figure.draw_without_rendering()
    (legend,) = figure.legends
    assert [each.get_text() for each in legend.get_texts()] == [*names, "missed"]
    assert all(figure.bbox.contains(*corner) for corner in legend.get_window_extent().corners())
    assert len({(each.get_facecolor(), each.get_hatch()) for each in legend.get_patches()}) == 32
    page = report(scenario, outcomes, 0)
    assert "<td>_model-31</td><td>100.0%</td><td>0</td><td>131 ms</td>" in page
    assert "<td>_model-0</td><td>0.0%</td><td>0</td><td>unknown</td>" in page
