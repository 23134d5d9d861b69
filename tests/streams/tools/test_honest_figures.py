"""`replay`, `simulate` and `explain` print a right figure, or say what they cannot judge."""

import json
import random

import pytest
import yaml

from harness.builders import document, multi_factor
from harness.rig import selector, until

MODELS = {"A": {"price": 1}, "B": {"price": 2}}
# Of 12 requests, 4 each say "python", "poem" and "hello".
PROMPTS = ["python", "poem", "hello"] * 4


def ruled(keywords=("python",), name="code", model="B"):
    rule = {
        "name": "special",
        "priority": 1,
        "rules": {"type": "keyword", "name": name},
        "modelRefs": [{"model": model}],
    }
    routing = {
        "signals": {"keywords": [{"name": name, "keywords": list(keywords)}]},
        "decisions": [rule, {"name": "rest", "modelRefs": [{"model": "A"}]}],
    }
    return document(MODELS, routing=routing)


def saved(folder, name, config):
    (folder / name).write_text(yaml.safe_dump(config))
    return folder / name


def test_a_comparison_judges_only_what_its_recording_can_show(rig, real_kafka):
    rig.configure(ruled())
    rig.start()
    for prompt in PROMPTS:
        rig.ask(prompt=prompt)
    rig.ask(route="rest")
    for name, flags in (("bare", []), ("whole", ["--prompts"])):
        selector("record", *rig.flags, "-o", rig.folder / name, *flags, check=True)

    def against(recording, other, *flags):
        other = saved(rig.folder, "other.yaml", other)
        return selector(
            "replay", rig.folder / recording, "--config", rig.config, "--against", other, *flags, check=True
        )

    def counts(recording, other):
        summary = json.loads(against(recording, other, "--json").stdout.splitlines()[-1])
        return summary["changed"], summary["requests"], summary["unjudged"]

    added = ruled(["python", "poem"])
    assert (counts("whole", added), counts("bare", added)) == ((4, 13, 0), (0, 1, 12))
    assert (counts("bare", ruled(name="renamed")), counts("bare", ruled(model="A"))) == (
        (0, 13, 0),
        (4, 13, 0),
    )
    told = against("bare", added).stdout
    assert "12 of 13 requests cannot be judged" in told and "record with --prompts" in told
    alone = selector("replay", rig.folder / "bare", "--config", saved(rig.folder, "other.yaml", added))
    assert "12 requests carry the signals of another policy" in alone.stderr

    # As a gateway asks: it keeps the prompt, and sends its size and what the live rules made of it.
    rig.ask(input_estimate={"prompt": [1, 2, 3]}, signals={"keyword:code": False})
    selector("record", *rig.flags, "-o", rig.folder / "gateway", "--prompts", check=True)
    assert counts("gateway", added) == (4, 13, 1)
    told = against("gateway", added)
    assert "1 requests needed a prompt that was never in Kafka" in told.stderr
    assert "never in Kafka" in told.stdout and "--prompts" not in told.stdout + told.stderr


def test_three_workers_replay_to_their_own_decisions_also_after_one_has_left(rig, real_kafka):
    rig.configure(
        document(MODELS | {"C": {}}, multi_factor(weights={"load": 1, "latency": 1}, latency_metric="ttft"))
    )
    workers = [rig.start(wait=False) for _ in range(3)]
    draw, sent = random.Random(1), 0
    for _ in range(2):
        until(lambda: rig.settled(workers), 60)
        for _ in range(10):
            for sent in range(sent + 1, sent + 13):  # noqa: B020
                rig.send("requests", {"request_id": f"r{sent}"}, partition=draw.randrange(4))
            for decision in rig.read("decisions", sent)[-8:]:
                rig.complete(decision, ttft_ms=draw.choice([100, 400, 900]))
        for partition in range(4):
            rig.ask(request_id=f"r{(sent := sent + 1)}", partition=partition)
        workers.pop().stop()
    selector("record", *rig.flags, "-o", rig.folder / "recording", check=True)
    replayed = selector("replay", rig.folder / "recording", "--config", rig.config)

    def gist(decisions):
        return {each["request_id"]: (each["model"], each["telemetry"]["worker"]) for each in decisions}

    live, again = gist(rig.read("decisions", sent)), gist(map(json.loads, replayed.stdout.splitlines()))
    differing = [int(name[1:]) for name in live if live[name] != again[name]]
    assert min(differing, default=sent) > 124  # exact before the rebalance
    assert (f"{len(differing)} decisions differ" in replayed.stderr) == bool(differing)


def test_explain_shows_every_attempt(rig, real_kafka):
    rig.configure(document(MODELS))
    rig.start()
    rig.ask(request_id="r", preview=True, exclude=["A"])
    decision = rig.ask(request_id="r")
    rig.complete(decision, http_status=500, duration_ms=30)
    rig.complete(decision, type="started", attempt=1, model="B")
    rig.complete(decision, attempt=2, model="A", status="timeout")
    rig.complete(
        decision, attempt=3, model="B", ttft_ms=120, duration_ms=900, input_tokens=1000, output_tokens=500
    )
    rig.producer.flush()
    told = selector("record", *rig.flags, "-o", rig.folder / "recording", check=True).stderr
    assert "Recorded 1 requests, 1 decisions, " in told and told.endswith(", 1 previews.\n")
    assert "3 completions" in told and "1 started events" in told
    for where in (rig.flags, ["--file", rig.folder / "recording"]):
        text = selector("explain", "r", *where, "--config", rig.config, check=True).stdout
        rows = [line.split() for line in text.splitlines() if line[:2] in ("0 ", "1 ", "2 ", "3 ")]
        assert [row[1:3] for row in rows] == [
            ["A/A", "server_error"],
            ["B", "unreported"],
            ["A", "timeout"],
            ["B", "ok"],
        ]
        assert rows[3][4:] == ["120", "900", "1,000", "500", "0.003", "USD"]
        assert rows[0][-3:] == ["-", "-", "unknown"]
        assert " ".join(text.split()).startswith(
            "Request r Outcome Served by B, at attempt 3. The first call, to A on A, ended as server_error. Decision A"
        )


@pytest.mark.parametrize(
    ("second_price", "cost"),
    [
        ({"price": 2}, 0.5),
        ({"pricing": {"prompt_per_1m": 2, "completion_per_1m": 2, "currency": "EUR"}}, None),
    ],
)
def test_a_simulation_prices_no_tokens_at_nothing_and_adds_up_no_currencies(tmp_path, second_price, cost):
    (tmp_path / "trace.csv").write_text("time,input_tokens,output_tokens\n0,0,0\n1,900,100\n")
    scenario = {
        "seconds": 10,
        "arrivals": {"trace": "trace.csv"},
        "providers": [{"model": name, "ttft_ms": 100} for name in "AB"],
    }
    policy = saved(tmp_path, "policy.yaml", document({"A": {"price": 1}, "B": second_price}))
    ran = selector(
        "simulate",
        saved(tmp_path, "s.yaml", scenario),
        "--config",
        policy,
        "--no-baselines",
        "--json",
        cwd=tmp_path,
    )
    assert json.loads(ran.stdout)[0].get("cost_per_1k_calls") == cost
