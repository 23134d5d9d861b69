"""Pools and queue metrics through real processes."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from harness.builders import document
from harness.model_server import Say
from harness.pools import name_server, replicas
from harness.rig import start_gateway, until
from tests.gateways import HELLO, chat, route, sdks

A, B, C = "127.0.0.2", "127.0.0.3", "127.0.0.4"


@pytest.fixture
def pool():
    with name_server() as names, replicas(A, B, C) as (port, servers):
        names.records["pool.test"] = [A, B]
        yield names, port, servers


def policy(names, port, refresh_s=0.1, **keys):
    dns = {"nameservers": [names.address], "refresh_seconds": refresh_s, "slow_start_seconds": 0}
    backend = {"name": "p", "base_url": f"http://pool.test:{port}", "api_key": "pool-key", "dns": dns} | keys
    return document({"M": {"backend_refs": [backend], "price": 1}}, policy_version="v1")


def test_the_standalone_gateway_follows_the_record_and_the_queues(pool, tmp_path):
    names, port, servers = pool
    servers[A].report(3, 5)
    servers[B].report(0)
    servers[C].metrics = "hang"
    config = tmp_path / "policy.yaml"
    config.write_text(
        yaml.safe_dump(policy(names, port, queue_metrics={"interval_seconds": 0.1, "max_age_seconds": 20}))
    )
    with start_gateway(config, "--standalone") as gateway, ThreadPoolExecutor() as threads:
        client, _ = sdks(gateway)
        until(lambda: all(len(servers[each].metrics_headers) > 1 for each in (A, B)))
        assert {chat(client, "r")[1]["deployment"] for _ in range(8)} == {f"p@{B}"}
        for headers in (servers[B].metrics_headers[0], servers[B].calls[0].headers):
            assert (headers["host"], headers["authorization"]) == (f"pool.test:{port}", "Bearer pool-key")

        stored = client.responses.create(model="r", input="hello")
        servers[B].report(50)
        until(lambda: chat(client, "r")[1]["deployment"] == f"p@{A}")
        client.responses.create(model="r", input="more", previous_response_id=stored.id)
        assert servers[B].calls[-1].body["previous_response_id"] == stored.id

        servers[A].script["M"] = [Say("slow", delay_s=1), "quick"]
        slow = threads.submit(chat, client, "r")
        until(lambda: servers[A].inflight)
        names.records["pool.test"] = [C]
        until(lambda: chat(client, "r")[1]["deployment"] == f"p@{C}")
        assert slow.result()[0] == "slow"

        names.records["pool.test"] = "SERVFAIL"
        until(lambda: "It keeps its last 1." in gateway.log.read_text())
        assert chat(client, "r")[1]["deployment"] == f"p@{C}"
        assert 'deployment="p",' in (metrics := gateway.get("/metrics")[1]) and "p@" not in metrics
    assert "pool.test" not in (log := gateway.log.read_text()) and "pool-key" not in log


def test_worker_runner_and_gateway_agree_on_the_replicas(pool, rig, tmp_path):
    names, port, servers = pool
    servers[A].report(2, 7)
    servers[B].report(0)
    config = policy(names, port, queue_metrics={"interval_seconds": 0.1, "max_age_seconds": 2})
    config["routing"]["decisions"].append(route("job", "M", algorithm={"type": "ratings"}))
    rig.configure(config)
    rig.start()
    decision = rig.ask(route="r", explain=True)
    assert (decision["deployment"], decision["candidates"]["M"]["other_calls"]) == (f"p@{B}", 9)
    assert "pool.test" not in json.dumps(decision)
    rig.complete(decision)
    rig.ask(route="job", messages=HELLO)
    assert rig.read("results", 1)[0]["status"] == "ok"
    assert [seen.headers["host"] for seen in servers[B].calls] == [f"pool.test:{port}"]

    # The gateway asks another DNS server, and would not ask it again within this test.
    with name_server() as its_names:
        its_names.records["pool.test"] = [A]
        (own := tmp_path / "gateway.yaml").write_text(yaml.safe_dump(policy(its_names, port, 3600)))
        with start_gateway(own, *rig.flags, "--decision-timeout-ms", 10_000) as gateway:
            client, _ = sdks(gateway)
            _, headers = until(lambda: (r := chat(client, "r"))[1]["decided-by"] == "worker" and r)
            assert (headers["deployment"], headers["attempts"], len(servers[B].calls)) == (f"p@{A}", "2", 1)
            ends = until(lambda: [e for e in rig.read("completions", 1) if e.get("status") == "cancelled"])
            assert (ends[0]["deployment"], ends[0]["input_tokens"]) == (f"p@{B}", 0)
            its_names.records["pool.test"] = [A, B]
            until(lambda: chat(client, "r")[1]["deployment"] == f"p@{B}")

    names.records["pool.test"] = [A]
    until(lambda: rig.ask(route="r").get("rejected_deployments") == {f"M/p@{B}": ["draining"]})
