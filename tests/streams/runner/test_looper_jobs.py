"""Loopers from request to result, through Kafka and a scripted model server."""

import asyncio
import json
import signal

import jsonschema
import psutil
import pytest

from harness.builders import ROOT, calling, document
from harness.model_server import FAULTS, Say
from harness.rig import Rig, selector, until
from harness.runners import start_runner
from streams.client import Client
from streams.wire.schemas import json_schema

SURE = Say("an answer", logprobs=[-0.01])
FLOW = {"roles": [{"name": "think", "models": ["bad", "good"]}], "final": {"model": "good"}}
BLOCKS = {
    "confidence": {"escalation_order": "declared"},
    "ratings": {},
    "remom": {"breadth_schedule": [2], "model_distribution": "round_robin", "synthesis_model": "good"},
    "fusion": {"model": "good", "min_successful_responses": 1},
    "workflows": FLOW,
}
TOOLS = [{"type": "function", "function": {"name": "look_up"}}]


def route(name, kind, block, *models):
    return {
        "name": name,
        "algorithm": {"type": kind, kind: block},
        "modelRefs": [{"model": m} for m in models],
    }


def policy(server, routes, **settings):
    models = {ref["model"]: {"price": 2} for each in routes for ref in each["modelRefs"]}
    config = document(models, **calling(server.url, **settings))
    config["routing"]["decisions"] = routes
    return config


def through(rig, talk, **options):
    async def main():
        async with Client(rig.broker, topic_prefix=rig.prefix, **options) as client:
            return await talk(client)

    return asyncio.run(main())


async def run(client, **fields):
    decision = await client.route(timeout=30, **fields)
    assert decision["status"] == "running", decision
    return await client.result(decision, timeout=60)


def test_every_looper_meets_every_fault_under_skip_and_fail(rig, server):
    routes = []
    for fault in FAULTS:
        for kind, block in BLOCKS.items():
            for on_error in ("skip", "fail"):
                # A model for each route, so that one's cooldown keeps no other from meeting its fault.
                bad = name = f"{kind}.{on_error}.{fault}"
                own = json.loads(json.dumps(block).replace('"bad"', f'"{bad}"')) | {"on_error": on_error}
                if (kind, on_error) == ("fusion", "fail"):
                    del own["min_successful_responses"]
                routes.append(route(name, kind, own, bad, "good"))
                server.script[bad] = fault
    server.script["good"] = SURE
    rig.configure(policy(server, routes, timeout_seconds=4, max_response_bytes_mb=0.25))
    worker = rig.start()

    async def talk(client):
        return await asyncio.gather(*(run(client, route=each["name"], prompt="a secret") for each in routes))

    statuses = {"429": "rate_limited", "hang": "timeout"}
    for result in through(rig, talk):
        kind, on_error, fault = result["route"].split(".")
        assert result["status"] == ("ok" if on_error == "skip" else "error"), result
        bad = [call["status"] for call in result["calls"] if call["model"] != "good"]
        is_outrun = (kind, on_error) == ("fusion", "skip")  # the quorum is in, so the rest are cancelled
        assert bad == [statuses.get(fault, "server_error")] or (is_outrun and bad == ["cancelled"]), result
        if on_error == "skip":
            good = len(result["calls"]) - 1
            assert result["response"]["choices"][0]["message"]["content"] == "an answer"
            assert result["usage"]["total_tokens"] == 15 * good
            assert result.get("cost", result.get("metered_cost")) == pytest.approx(30e-6 * good)
    until(lambda: worker.status()["leases"]["open"] == 0 and "total" in worker.status()["models"]["good"])
    limited = "ratings.skip.429"
    until(
        lambda: worker.status()["models"][limited]["deployments"][limited]["outcomes"] == {"rate_limited": 1}
    )
    assert "secret" not in worker.log.read_text() + json.dumps(rig.read("decisions", len(routes)))


def test_a_result_reaches_the_reply_topic_and_the_command_line(rig, server):
    rig.configure(policy(server, [route("r", "ratings", {}, "A", "B")]))
    worker = rig.start()
    server.script["A"] = Say("slowly", delay_s=1)

    async def talk(client):
        job = asyncio.create_task(run(client, prompt="hi", request_id="one"))
        await asyncio.to_thread(until, lambda: worker.status()["models"]["A"]["inflight"] == 1)
        return await job

    result = through(rig, talk, reply_topic=rig.topic("replies"))
    assert [choice["message"]["content"] for choice in result["response"]["choices"]] == [
        "slowly",
        "B answers",
    ]
    assert rig.read("results", 1) == [result]
    assert len({call["id"] for call in result["calls"]}) == 2

    rig.ask(partition=result["source"]["partition"], request_id="one", prompt="hi")
    assert rig.ask(prompt="hi", preview=True)["status"] == "running"
    assert rig.ask(prompt="x" * 900_000)["reason"] == "job_too_large"
    told = selector("route", *rig.flags, "--prompt", "hi", "--words")
    assert (told.returncode, "B answers" in told.stdout) == (0, True), told.stderr
    assert "slowly" in selector("explain", "one", *rig.flags).stdout
    assert len(server.calls) == 4  # neither the repeat, the preview nor the oversized request made any


def test_a_killed_worker_loses_no_job_and_repeats_no_finished_one(rig, server, real_kafka):
    rig.configure(policy(server, [route(name, "ratings", {}, name) for name in ("slow", "quick")]))
    worker = rig.start("--session-timeout", "3")
    server.script["slow"] = ["hang", "at last"]
    # The unfinished job comes first, so that no commit can pass the finished ones.
    for n, name in enumerate(["slow", "quick", "quick"]):
        rig.ask(partition=0, request_id=f"r{n}", route=name, prompt="hi")
    rig.read("results", 2)
    (runner,) = psutil.Process(worker.process.pid).children()
    worker.process.send_signal(signal.SIGSTOP)  # frozen first, so that it starts no other runner
    runner.kill()
    worker.kill()
    rig.start()
    assert sorted(result["request_id"] for result in rig.read("results", 3, 60)) == ["r0", "r1", "r2"]
    assert sorted(call.body["model"] for call in server.calls) == ["quick", "quick", "slow", "slow"]


def test_a_looper_needs_a_runner_and_a_second_runner_shares_the_jobs(rig, server, real_kafka):
    rig.configure(policy(server, [route("r", "ratings", {}, "A")]))
    rig.start("--no-jobs")
    server.script["A"] = Say("done", delay_s=0.5)
    assert rig.ask(prompt="hi")["reason"] == "no_runner"
    start_runner(rig, "--max-jobs", "2")
    for n in range(40):
        rig.send("requests", {"request_id": f"r{n}", "prompt": "hi"})
    rig.records("results", 2, settle=False)
    assert server.peak_inflight == 2
    start_runner(rig, "--max-jobs", "2")
    results = rig.read("results", 40, 90)
    for runner in rig.runners:
        runner.terminate()
    assert [runner.wait(15) for runner in rig.runners] == [0, 0]
    assert sorted(result["request_id"] for result in rig.read("results", 40)) == sorted(
        f"r{n}" for n in range(40)
    )
    assert {result["status"] for result in results} == {"ok"}


def test_a_workflow_pauses_on_a_tool_call_and_another_runner_resumes_it(rig, server):
    flow = {
        "roles": [{"name": "plan", "models": ["A"]}, {"name": "act", "models": ["B"]}],
        "final": {"model": "A"},
    }
    rig.configure(policy(server, [route("r", "workflows", flow, "A", "B")]))
    first = rig.start()
    server.script["B"] = [Say(tool_calls=[("call_own", "look_up", "{}")]), "it is 42"]
    messages = [{"role": "user", "content": "What is it?"}]
    paused = through(rig, lambda client: run(client, messages=messages, tools=TOOLS, tenant="ours"))
    message = paused["response"]["choices"][0]["message"]
    messages += [message, {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "42"}]
    assert first.stop() == 0
    rig.start()

    async def talk(client):
        return [
            await run(client, messages=messages, tools=TOOLS, tenant=tenant) for tenant in ("theirs", "ours")
        ]

    foreign, finished = through(rig, talk)
    assert (foreign["reason"], finished["status"]) == ("pause_expired", "ok")
    assert [call.body["model"] for call in server.calls] == ["A", "B", "B", "A"]
    assert server.calls[2].body["messages"][-1] == {
        "role": "tool",
        "tool_call_id": "call_own",
        "content": "42",
    }


def test_stored_jobs_of_version_1_still_run(broker, tmp_path, server, real_kafka):
    stored = [json.loads(line) for line in (ROOT / "tests/samples/jobs-v1.jsonl").read_text().splitlines()]
    flow = {
        "roles": [{"name": "plan", "models": ["A"]}, {"name": "act", "models": ["B"]}],
        "final": {"model": "A"},
    }
    with Rig(broker, tmp_path) as rig:
        rig.configure(
            policy(server, [route("r", "workflows", flow, "A", "B")]) | {"policy_version": "sample"}
        )
        rig.create(jobs=4)
        for record in stored:
            headers = [(name, value.encode()) for name, value in record["headers"].items()]
            rig.send("jobs", record["value"], headers=headers, partition=0)
        rig.send("jobs", "{}", headers=[("selector-job", b'{"version": 999}')], partition=0)
        rig.start()
        assert [result["status"] for result in rig.read("results", 1)] == ["ok"]
        assert [call.body["model"] for call in server.calls] == ["B", "A"]
        assert [letter["cause"] for letter in rig.read("dead-letters", 1)] == ["unreadable_job"]


def test_a_stored_result_of_version_1_still_fits_the_contract():
    stored = json.loads((ROOT / "tests/samples/result-v1.json").read_text())
    jsonschema.validate(stored, schema := json_schema("result"))
    assert stored.keys() <= schema["properties"].keys()


def test_a_result_that_the_broker_refuses_ends_its_job_and_no_other(rig, server, real_kafka):
    rig.configure(policy(server, [route("r", "ratings", {}, "A")]))
    worker = rig.start()
    rig.set_config("results", {"max.message.bytes": "100000"})
    server.script["A"] = ["short", "long " * 40_000, "short"]

    async def talk(client):
        return [(await run(client, prompt="hi", session_id="one partition"))["reason"] for _ in range(3)]

    assert through(rig, talk) == ["all_answered", "result_too_large", "all_answered"]
    assert {record.key() for record in rig.records("results", 3)} == {b"one partition"}
    assert (len(server.calls), "runner ended" in worker.log.read_text()) == (3, False)


def test_a_client_outlives_a_stray_record_and_keeps_the_result_of_a_late_answer(rig, server, real_kafka):
    rig.configure(policy(server, [route("r", "ratings", {}, "A")]))
    worker = rig.start()

    async def talk(client):
        worker.process.send_signal(signal.SIGSTOP)
        with pytest.raises(TimeoutError):
            await client.route(prompt="hi", request_id="late", deadline_ms=60_000, timeout=0.3)
        rig.send("decisions", "[]")
        rig.producer.flush()
        worker.process.send_signal(signal.SIGCONT)
        await asyncio.to_thread(rig.read, "results", 1)
        await run(client, prompt="hi")
        return await run(client, prompt="hi", request_id="late")

    assert (through(rig, talk)["status"], len(server.calls)) == ("ok", 2)


def test_a_worker_is_not_ready_while_its_runner_is_down(rig, server, real_kafka):
    rig.configure(policy(server, [route("r", "ratings", {}, "A")]))
    worker = rig.start("--session-timeout", "3")
    (runner,) = psutil.Process(worker.process.pid).children()
    runner.kill()
    until(lambda: not worker.is_ready())
    until(worker.is_ready)
    assert through(rig, lambda client: run(client, prompt="hi"))["status"] == "ok"
