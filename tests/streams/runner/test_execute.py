"""Calls made for a caller, from request to result, through Kafka and a scripted model server."""

import json
import signal
from collections import Counter

import jsonschema
import pytest

from harness.builders import calling, document
from harness.model_server import Say, model_server
from harness.rig import Rig, until
from harness.runners import start_runner
from streams.wire.schemas import json_schema

HELLO = [{"role": "user", "content": "Hello"}]
SOON_MISSED = "--session-timeout", "3"


def policy(server, routes, limits=None, **top):
    """`routes` has each route's models, in order."""
    backend = {"name": "only", "base_url": f"{server.base_url}/v1"}
    models = {
        name: {"price": 2, "backend_refs": [backend | (limits or {}).get(name, {})]}
        for names in routes.values()
        for name in names
    }
    config = document(models, **top)
    config["routing"]["decisions"] = [
        {"name": name, "modelRefs": [{"model": model} for model in names]} for name, names in routes.items()
    ]
    return config


def submit(rig, request_id, partition=-1, **fields):
    rig.send(
        "requests",
        {"request_id": request_id, "execute": True, "prompt": request_id} | fields,
        partition=partition,
    )


def results(rig, *ids):
    def found():
        by_id = {each["request_id"]: each for each in rig.read("results", 0)}
        return [by_id[each] for each in ids] if by_id.keys() >= set(ids) else None

    return until(found, 60)


def open_leases(worker):
    return sum(each["inflight"] for each in worker.status()["models"].values())


@pytest.fixture(scope="module")
def served(broker, tmp_path_factory):
    routes = {
        "plain": ["a"],
        "chain": ["down", "b"],
        "broken": ["dead"],
        "picky": ["strict", "b"],
        "throttled": ["busy"],
        "narrow": ["two"],
        "slow": ["one"],
        "shared": ["ten"],
        "spilling": ["gone", "three", "pair"],
    }
    limits = {"two": {"max_inflight": 2}, "ten": {"max_inflight": 10}, "one": {"rpm": 1}}
    limits |= {"three": {"rpm": 3}, "pair": {"rpm": 2}}
    tenants = [{"name": "poor", "budget": {"amount": 0.0001, "period": "month"}}]
    with model_server() as server, Rig(broker, tmp_path_factory.mktemp("execute")) as rig:
        rig.configure(policy(server, routes, limits, tenants=tenants))
        yield rig, server, rig.start()


def test_the_call_is_made_by_a_runner_that_starts_for_it(served):
    rig, server, worker = served
    params = {"seed": 7, "stream": True, "model": "other"}
    decision = rig.ask(route="plain", execute=True, messages=HELLO, max_output_tokens=9, params=params)
    assert (decision["status"], decision["reason"]) == ("running", "queued")
    (result,) = results(rig, decision["request_id"])
    jsonschema.validate(result, json_schema("result"))
    assert server.calls[-1].body == {"messages": HELLO, "max_completion_tokens": 9, "seed": 7, "model": "a"}
    assert result["response"]["choices"][0]["message"]["content"] == "a answers"
    assert (result["version"], result["model"], result["route"], result["cost"]) == (1, "a", "plain", 30e-6)
    (routed,) = [each for each in rig.read("decisions", 2) if each.get("parent_id") == decision["request_id"]]
    assert (routed["request_id"], routed["model"]) == (result["calls"][0]["id"], "a")
    until(lambda: open_leases(worker) == 0)


def test_other_apis_take_their_body_from_params(served):
    rig, server, _ = served
    for api in ("embeddings", "responses"):
        submit(rig, api, prompt=None, model="plain", api=api, params={"input": "Hello"})
    assert [each["status"] for each in results(rig, "embeddings", "responses")] == ["ok", "ok"]
    assert {"/v1/embeddings", "/v1/responses"} <= {each.path for each in server.calls}


def test_each_kind_of_failure_has_its_result(served):
    rig, server, worker = served
    server.script |= {
        "down": 500,
        "dead": 503,
        "strict": 400,
        "busy": [(429, b"{}", {"Retry-After": "1"}), "late"],
    }
    for route in ("chain", "broken", "picky", "throttled"):
        submit(rig, route, route=route)
    submit(rig, "dear", route="plain", tenant="poor", max_output_tokens=1000)
    chain, broken, picky, throttled, dear = results(rig, "chain", "broken", "picky", "throttled", "dear")
    assert (chain["model"], chain["reason"], chain["degraded"]) == ("b", "fallback", True)
    assert (broken["status"], broken["reason"], len(broken["calls"])) == ("error", "server_error", 1)
    assert [(each["model"], each["deployment"]) for each in (broken, picky)] == [
        ("dead", "only"),
        ("strict", "only"),
    ]
    assert (picky["reason"], picky["error"]) == ("client_error", {"error": {"message": "scripted fault"}})
    assert [call["status"] for call in throttled["calls"]] == ["rate_limited", "ok"]
    first, second = [
        each["time"] for each in rig.read("decisions", 1) if each.get("parent_id") == "throttled"
    ]
    assert second - first >= 1
    assert (dear["reason"], dear["calls"]) == ("tenant_budget", [])
    until(lambda: open_leases(worker) == 0)


def test_work_waits_for_capacity_until_its_deadline(served):
    rig, server, _ = served
    server.script["two"], server.peak_inflight = Say("ok", delay_s=0.03), 0
    for name in (ids := [f"n{n}" for n in range(30)]):
        submit(rig, name, route="narrow")
    assert {each["status"] for each in results(rig, *ids)} == {"ok"}
    assert server.peak_inflight == 2
    for name in ("first", "second"):
        submit(rig, name, 0, route="slow", deadline_ms=1500)
    assert sorted(each["reason"] == "deadline_exceeded" for each in results(rig, "first", "second")) == [
        False,
        True,
    ]


def test_fallbacks_keep_to_their_limits_and_the_rest_wait(served):
    rig, server, _ = served
    server.script["gone"] = 500
    for request_id in (ids := [f"spill{n}" for n in range(10)]):
        submit(rig, request_id, route="spilling", deadline_ms=2500)
    ended = results(rig, *ids)
    called = Counter(each.body["model"] for each in server.calls)
    assert 1 <= called["three"] <= 3 and 1 <= called["pair"] <= 2
    unserved = [each for each in ended if each["status"] != "ok"]
    assert len(unserved) == 10 - called["three"] - called["pair"]
    for each in unserved:
        assert "no capacity" in each["message"] or "no room" in each["message"]
        assert ("server_error" in each["message"]) == bool(each["calls"])


def test_a_backlog_holds_up_no_other_tenant(served):
    rig, server, _ = served
    server.script["two"] = Say("ok", delay_s=0.01)
    for name in (ids := [f"b{n}" for n in range(100)]):
        submit(rig, name, 0, route="narrow", tenant="bulk")
    submit(rig, "urgent", 0, route="narrow", tenant="other")
    *backlog, urgent = results(rig, *ids, "urgent")
    assert sum(each["time"] < urgent["time"] for each in backlog) < 50


def test_a_direct_request_and_a_short_deadline_get_through_beside_a_backlog(served):
    rig, server, worker = served
    server.script["ten"] = Say("ok", delay_s=0.3)
    rig.complete(rig.ask(route="shared"))
    for name in (ids := [f"s{n}" for n in range(100)]):
        submit(rig, name, 0, route="shared")
    until(lambda: worker.status()["models"]["ten"]["inflight"] == 9)
    submit(rig, "soon", 0, route="shared", deadline_ms=5000)
    direct = rig.ask(route="shared")
    rig.complete(direct)
    *backlog, soon = results(rig, *ids, "soon")
    assert (direct["status"], direct["degraded"], soon["status"]) == ("selected", False, "ok")
    assert sum(each["time"] > max(direct["time"], soon["time"]) for each in backlog) >= 20


def test_a_job_that_is_written_twice_while_it_waits_is_run_once(served):
    rig, server, _ = served
    server.script["a"], before = [(429, b"{}", {"Retry-After": "1"}), "late"], len(server.calls)
    submit(rig, "twice", 0, route="plain")
    (job,) = until(lambda: [record for record in rig.poll("jobs") if record.key() == b"twice"])
    until(lambda: len(server.calls) > before)
    rig.send("jobs", job.value(), key=job.key(), headers=job.headers(), partition=0)
    submit(rig, "after", 0, route="plain")
    results(rig, "twice", "after")
    assert [each["request_id"] for each in rig.read("results", 2)].count("twice") == 1
    assert len(server.calls) - before == 3


def test_without_a_runner_it_says_so_and_a_kill_or_a_freeze_costs_only_the_calls_under_way(
    rig, server, real_kafka
):
    server.script["a"] = Say("ok", delay_s=0.1)
    rig.configure(policy(server, {"r": ["a"]}, {"a": {"max_inflight": 8}}))
    worker = rig.start("--no-jobs")
    refusal = rig.ask(execute=True, prompt="Hello")
    assert (refusal["status"], refusal["reason"]) == ("unavailable", "no_runner")
    killed, frozen = start_runner(rig, *SOON_MISSED), start_runner(rig, *SOON_MISSED)
    for name in (ids := [f"c{n}" for n in range(200)]):
        submit(rig, name)
    rig.records("results", 20, settle=False)
    killed.kill()
    rig.records("results", 120, settle=False)
    frozen.send_signal(signal.SIGSTOP)
    start_runner(rig, *SOON_MISSED)
    rig.records("results", 160, settle=False)
    frozen.send_signal(signal.SIGCONT)
    results(rig, *ids)
    until(lambda: open_leases(worker) == 0)
    frozen.terminate()
    frozen.wait(20)
    assert Counter(each["request_id"] for each in rig.read("results", 200)) == Counter(ids)
    assert len(server.calls) <= 200 + 2 * 8


def test_a_looper_keeps_to_the_limits_and_resumes_from_its_finished_steps(rig, server, real_kafka):
    server.script |= {"first": Say("unsure", logprobs=[-9.0], delay_s=0.05), "second": "hang"}
    models = {"first": {"backend_refs": [{"max_inflight": 2}]}, "second": {}}
    algorithm = {"type": "confidence", "confidence": {"escalation_order": "declared"}}
    rig.configure(document(models, algorithm, **calling(server.url)))
    worker = rig.start("--no-jobs")
    killed = start_runner(rig, *SOON_MISSED)
    for n, name in enumerate(ids := [f"j{n}" for n in range(10)]):
        submit(rig, name, execute=n > 0)
    until(lambda: sum(each.body["model"] == "second" for each in server.calls) == 10)
    killed.kill()
    until(lambda: open_leases(worker) == 0)
    server.script["second"] = Say("sure", logprobs=[-0.01])
    start_runner(rig, *SOON_MISSED)
    for result in results(rig, *ids):
        assert [call["model"] for call in result["calls"]] == ["first", "second"]
    assert Counter(each.body["model"] for each in server.calls) == {"first": 10, "second": 20}
    reported = {json.loads(record.value())["request_id"] for record in rig.records("completions", 1)}
    assert {call["id"] for result in results(rig, *ids) for call in result["calls"]} <= reported
