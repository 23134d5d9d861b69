"""A conversation stays with one worker and one deployment, through the gateway and through the client."""

import asyncio
import json
from collections import defaultdict

import pytest

from harness.builders import document
from harness.rig import selector, start_gateway
from streams.client import Client
from tests.gateways import chat, route, sdks


def turns(name):
    messages = [
        {"role": "system", "content": "SECRET rules"},
        {"role": "user", "content": f"{name} SECRET" * 200},
    ]
    reply = [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": "Why?"}]
    return [messages + reply * count for count in range(3)]


def test_through_the_gateway_and_the_client_and_then_replayed(real_kafka, rig, server):
    backends = [{"name": name, "base_url": server.base_url} for name in "xyz"]
    routes = [route("cached", "A", algorithm={"type": "adaptive"}), route("plain", "A")]
    rig.configure(document({"A": {"backend_refs": backends}}, routing={"decisions": routes}))
    rig.start()
    names = {}  # by request id

    with start_gateway(rig.config, *rig.flags, "--decision-timeout-ms", 5000) as gateway:
        client = sdks(gateway)[0]
        for name in (*"klmno", "plain"):
            for messages in turns(name):
                names[chat(client, "plain" if name == "plain" else "cached", messages)[1]["request-id"]] = (
                    name
                )
        assert gateway.stop() == 0
    assert not any(b"SECRET" in record.value() for record in rig.records("requests", len(names)))

    async def main():
        async with Client(rig.broker, topic_prefix=rig.prefix) as client:
            for name in "fghij":
                for messages in turns(name):
                    decision = await client.route(route="cached", messages=messages, timeout=30)
                    names[decision["request_id"]] = name

    asyncio.run(main())
    live = {each["request_id"]: each for each in rig.read("decisions", len(names))}
    partitions, deployments = defaultdict(set), defaultdict(set)
    for record in rig.records("requests", len(names)):
        request = json.loads(record.value())
        if name := names.get(request["request_id"]):
            partitions[name].add(record.partition())
            deployments[name].add(live[request["request_id"]]["deployment"])
            assert ("prefix_hashes" in request) == (name in "klmno")
    assert len(partitions.pop("plain")) > 1
    assert {(len(partitions[name]), len(deployments[name])) for name in partitions} == {(1, 1)}
    for group in ("klmno", "fghij"):
        assert len(set.union(*(partitions[name] for name in group))) > 1

    path = rig.folder / "r.jsonl"
    assert selector("record", *rig.flags, "-o", path).returncode == 0
    assert "SECRET" not in path.read_text()
    lines = selector("replay", path, "--config", rig.config).stdout.splitlines()
    replayed = {each["request_id"]: each for each in map(json.loads, lines)}
    for key in ("deployment", "deployment_reason", "prefix_cache"):
        assert [replayed[each].get(key) for each in names] == [live[each].get(key) for each in names]


def test_the_client_spreads_like_prompts_when_no_route_follows_them_but_a_retry_keeps_its_key(
    real_kafka, rig
):
    rig.create(requests=4, completions=4, decisions=4)
    asked = {"messages": turns("a")[0], "timeout": 30}

    async def main():
        async with Client(rig.broker, topic_prefix=rig.prefix) as client:
            with pytest.raises(TimeoutError):
                await client.route(request_id="retried", **asked | {"timeout": 1})
            await asyncio.to_thread(rig.start)
            for request_id in ("first", "second", "retried"):
                await client.route(request_id=request_id, **asked)

    asyncio.run(main())
    keys = defaultdict(set)
    for record in rig.records("requests", 4):
        keys[json.loads(record.value())["request_id"]].add(record.key())
    assert (keys["second"], keys["retried"]) == ({b"second"}, keys["first"])
