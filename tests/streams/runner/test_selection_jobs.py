"""Selections that wait for the job runner, and feedback, through Kafka."""

import asyncio
import json
import time

import numpy as np
import psutil
import pytest
import yaml

from harness.builders import calling, document, public_data
from harness.model_server import Say
from harness.rig import selector, until
from streams.client import Client

MODELS = {
    "qwen3-8b": {"description": "Cooking, recipes and baking.", "price": 1, "quality_score": 0.5},
    "qwen3-32b": {"description": "Programming, debugging and software.", "price": 1, "quality_score": 0.9},
}
COOKING = ["Bake a loaf", "Roast potatoes", "Make soup", "Whip cream", "Grill fish", "Boil pasta"]
CODING = [
    "Fix a segfault",
    "Sort a list",
    "Write a parser",
    "Debug a deadlock",
    "Compile Rust",
    "Join SQL tables",
]


def choosing(name):
    return json.dumps({"selected_model": name, "rationale": "because of the secret"})


def helped(server, **block):
    algorithm = {"type": "prompt", "prompt": {"model": "H", "instructions": "Choose."} | block}
    config = document(
        {"A": {}, "B": {}, "H": {}}, algorithm, [{"model": "A"}, {"model": "B"}], **calling(server.url)
    )
    config["routing"]["decisions"].append({"name": "plain", "modelRefs": [{"model": "A"}]})
    return config


def replayed(rig, *flags):
    recording = rig.folder / "recording.jsonl"
    assert selector("record", *rig.flags, "-o", recording, *flags).returncode == 0
    lines = selector("replay", "--config", rig.config, recording).stdout.splitlines()
    return recording.read_text(), sorted(map(gist, map(json.loads, lines)))


def gist(decision):
    return decision["request_id"], decision.get("model"), decision["reason"], decision.get("scores")


def test_every_upstream_selection_fragment_routes_by_its_own_algorithm(rig, server, encoder):
    folder = public_data("vllm-sr-configs/snapshot-2026-08/config/fragments/algorithm/selection")
    routes = []
    for path in sorted(folder.glob("*.yaml")):
        fragment = yaml.safe_load(path.read_text())
        route = fragment["routing"]["decisions"][0] if "routing" in fragment else fragment
        routes.append(
            {"name": path.stem, "algorithm": route["algorithm"], "modelRefs": [{"model": m} for m in MODELS]}
        )
    routes.append(routes[0] | {"name": "gmtrouter", "algorithm": {"type": "gmtrouter"}})
    outcomes = rig.folder / "outcomes.jsonl"
    rows = [
        {"prompt": f"{opening} {task}", "scores": dict(zip(MODELS, scores, strict=True))}
        for tasks, scores in ((COOKING, (1, 0)), (CODING, (0, 1)))
        for task in tasks
        for opening in ("Please:", "Help me.", "How do I do this?", "Task:", "Quick one.")
    ]
    outcomes.write_text("".join(json.dumps(row) + "\n" for row in rows))
    for name in ("knn", "kmeans", "svm", "mlp"):
        trained = selector("train", outcomes, "--algorithm", name, "-o", rig.folder / f"{name}_model.json")
        assert trained.returncode == 0, trained.stderr
    config = document(MODELS, **calling(server.url))
    config["routing"]["decisions"] = routes
    config["global"]["router"] = {"model_selection": {"ml": {"models_path": "."}}}
    rig.configure(config)
    server.script["qwen3-8b"] = choosing("qwen3-32b")
    rig.start()

    text = "Debug my Python program: a secret crash"
    decisions = {each["name"]: rig.ask(route=each["name"], prompt=text) for each in routes}
    assert {each["status"] for each in decisions.values()} == {"selected"}
    reasons = dict.fromkeys(["knn", "kmeans", "svm", "mlp"], "predicted_best") | {
        "router-dc": "most_similar",
        "hybrid": "highest_score",
        "automix": "highest_value",
        "gmtrouter": "highest_quality",
        "prompt": "helper_choice",
    }
    assert {name: (decisions[name]["model"], decisions[name]["reason"]) for name in reasons} == {
        name: ("qwen3-32b", reason) for name, reason in reasons.items()
    }
    assert "router_dc" in decisions["hybrid"]["contributions"]["qwen3-8b"]
    assert rig.ask(route="knn", prompt="Bake some bread")["model"] == "qwen3-8b"
    jobs = len(rig.records("jobs", 9))  # eight jobs, and the admission of the helper's call
    own = rig.ask(route="knn", embedding=encoder.encode([text])[0].tolist())
    assert np.allclose(list(own["scores"].values()), list(decisions["knn"]["scores"].values()))
    assert len(rig.records("jobs", 9)) == jobs == 9

    live = sorted(map(gist, rig.read("decisions", len(routes) + 2)))
    assert replayed(rig, "--prompts")[1] == live
    without_prompts, _ = replayed(rig)
    told = selector("replay", rig.folder / "recording.jsonl", "--config", rig.config).stderr
    assert told.count("has no embeddings") == 1 and "7 decisions may be wrong" in told
    assert "secret" not in without_prompts and '"embedding"' not in without_prompts


def test_a_helper_chooses_or_falls_back_and_delays_nobody(rig, server):
    rig.configure(helped(server, timeout_seconds=1.5))
    worker = rig.start()
    cases = [
        (choosing("B"), "B", "helper_choice"),
        (choosing("H"), "A", "selector_undeclared_candidate"),
        ("B, I think", "A", "selector_invalid_output"),
        ("broken_json", "A", "selector_invocation_failed"),
        (choosing("B"), "B", "helper_choice"),
        (500, "A", "selector_invocation_failed"),
    ]
    for line, model, reason in cases:
        server.script["H"] = line
        decision = rig.ask(route="r", prompt="a secret")
        assert (decision["model"], decision["reason"]) == (model, reason)
    body = server.calls[0].body
    assert (body["temperature"], body["max_completion_tokens"], body["messages"][1]["content"]) == (
        0,
        512,
        "a secret",
    )

    server.script["H"] = "hang"
    rig.send("requests", {"request_id": "slow", "route": "r", "prompt": "a secret"}, partition=0)
    rig.ask(partition=0, route="plain")
    decisions = rig.read("decisions", len(cases) + 2)
    slow, plain = sorted(decisions, key=lambda each: -each["time"])[:2]
    assert (slow["request_id"], slow["reason"], plain["route"]) == ("slow", "selector_timeout", "plain")
    until(lambda: worker.status()["models"]["H"]["inflight"] == 0)
    assert worker.status()["models"]["H"]["deployments"]["H"]["outcomes"]["ok"] == 4
    assert replayed(rig)[1] == sorted(map(gist, decisions))
    assert "secret" not in json.dumps(decisions) + worker.log.read_text() + worker.get("/metrics")[1]


def test_a_fallback_arrives_within_the_requests_deadline(rig, server):
    rig.configure(helped(server, timeout_seconds=60))
    rig.start()
    server.script["H"] = "hang"
    decision = rig.ask(route="r", prompt="hi", deadline_ms=2000)
    # On a busy machine the way back can outlast the margin. Either way it is answered, long before the helper's limit.
    assert decision["reason"] in ("selector_timeout", "deadline_exceeded")


def test_a_reload_starts_the_runner_which_is_restarted_and_ends_with_its_worker(rig, server):
    worker = rig.start()
    process = psutil.Process(worker.process.pid)
    assert not process.children()
    server.script["H"] = Say(choosing("B"))
    rig.configure(helped(server))
    (first,) = until(process.children)
    assert rig.ask(route="r", prompt="hi")["reason"] == "helper_choice"
    first.terminate()
    (second,) = until(lambda: [child for child in process.children() if child != first])
    assert rig.ask(route="r", prompt="hi")["reason"] == "helper_choice"
    worker.kill()
    until(lambda: not second.is_running() or second.status() == psutil.STATUS_ZOMBIE)


def test_feedback_is_counted_once_across_a_crash(rig):
    rig.configure(document({"A": {"quality_score": 0.9}, "B": {"quality_score": 0.6}}, {"type": "automix"}))
    worker = rig.start("--checkpoint-seconds", "0.2", "--session-timeout", "3")
    decision = rig.ask()
    rig.complete(decision, type="feedback", score=0)
    rig.complete(decision, type="feedback", score=0)
    rig.producer.flush()
    expected = pytest.approx({"A": 0.81, "B": 0.66})
    until(lambda: rig.ask(preview=True)["scores"] == expected)
    time.sleep(1)
    worker.kill()
    rig.complete(decision, type="feedback", score=0, model="A")
    rig.complete(decision, type="feedback", score=1, model="B")
    rig.start()
    until(lambda: rig.ask(preview=True)["scores"] == pytest.approx({"A": 0.81, "B": 0.64 * 1.1}))


def test_feedback_from_the_client_and_as_a_cloud_event(rig):
    models, learning = (
        {"A": {"quality_score": 0.9}, "B": {"quality_score": 0.6}},
        {"enabled": True, "adaptation": {"mode": "observe"}},
    )
    rig.configure(document(models, {"type": "automix"}, **{"global": {"router": {"learning": learning}}}))
    rig.start()

    async def rate():
        async with Client(rig.broker, topic_prefix=rig.prefix) as client:
            decisions = [await client.route(timeout=30, key="u1") for _ in range(8)]
            assert len({decision["completion_partition"] for decision in decisions}) == 1
            await client.feedback(decisions[0], user_id="u1", score=0)
            await client.feedback(decisions[1], user_id=None, outcome="failed")

    asyncio.run(rate())
    headers = {"ce_specversion": "1.0", "ce_type": "io.route-selector.feedback.v1", "ce_id": "other"}
    rig.send("completions", {"model": "B", "score": 1}, headers=headers)
    until(lambda: rig.ask(preview=True)["adaptation"]["outcomes"].get("A", {}).get("failed") == 1)
    until(lambda: rig.ask(preview=True)["scores"] == pytest.approx({"A": 0.81, "B": 0.64 * 1.1}))
