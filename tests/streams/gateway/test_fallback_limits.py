"""A fallback keeps to its limits, though many calls were given it while it still had room."""

import asyncio
import json
import time
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from harness.builders import document, policy_of
from harness.model_server import Say
from harness.rig import start_gateway, until
from selector import Engine, Request
from streams.gateway.chain import Chain
from streams.gateway.local import LocalEngine
from streams.gateway.requests import Asked
from streams.providers.apis import CHAT
from tests.gateways import HELLO, chat, route, sdks


def at(url, price=0, **backend):
    return {"price": price, "backend_refs": [{"name": "d", "base_url": url} | backend]}


def burst(client, count, name, **fields):
    def call(_):
        try:
            return chat(client, name, **fields)[1]
        except openai.APIStatusError as error:
            return error

    with ThreadPoolExecutor(count) as pool:
        ended = list(pool.map(call, range(count)))
    return [each for each in ended if type(each) is dict], [each for each in ended if type(each) is not dict]


@pytest.mark.parametrize("decided_by", ["gateway", "worker"])
def test_a_burst_that_falls_back_keeps_to_each_limit(decided_by, server, tmp_path, request):
    url = server.base_url
    models = {"down": at(url), "A": at(url, rpm=3), "B": at(url, rpm=2), "C": at(url, rpm=4)}
    models |= {"free": at(url), "dear": at(url, 1), "closed": at("http://127.0.0.1:9/v1"), "open": at(url)}
    routes = [
        route("limited", "down", *"ABC"),
        route("paid", "free", "dear"),
        route("pair", "closed", "open"),
    ]
    tenants = [{"name": "acme", "budget": {"amount": 1, "period": "month"}}]
    policy = document(models, routing={"decisions": routes}, tenants=tenants, limits={"scope": "cluster"})
    if decided_by == "worker":
        (rig := request.getfixturevalue("rig")).configure(policy)
        worker, config, flags = rig.start(), rig.config, [*rig.flags, "--decision-timeout-ms", 5000]
    else:
        (config := tmp_path / "policy.yaml").write_text(json.dumps(policy))
        flags = ["--standalone"]
    # These two never answer, so every call has its chain before the first one falls back.
    server.script |= dict.fromkeys(("down", "free"), Say("late", delay_s=5))
    server.script["dear"] = Say("a", usage=(10, 300_000))
    with start_gateway(config, *flags, "--reply-timeout", 1) as gateway:
        served, refused = burst(client := sdks(gateway)[0], 20, "limited")
        assert Counter(each["model"] for each in served) == {"A": 3, "B": 2, "C": 4}
        assert {each["decided-by"] for each in served} == {decided_by}
        assert "down/d=timeout, A/d=rpm, B/d=rpm" in {each["passed-over"] for each in served}
        # For the last call the fallbacks are at their limits already, and so are not in its chain.
        for error in refused + burst(client, 1, "limited")[1]:
            assert (error.status_code, error.code) == (429, "throttled")
            assert 30 < int(error.response.headers["retry-after"]) <= 61
            assert "timeout. The route's other deployments are at a limit: rpm." in error.message

        served, refused = burst(sdks(gateway, tenant="acme")[0], 6, "paid", max_tokens=300_000)
        assert (len(served), [each.code for each in refused]) == (3, ["tenant_budget"] * 3)

        told = chat(client, "pair")[1]
        assert told["passed-over"] == "closed/d=unreachable"
        line = f"closed/d ended as unreachable. Its request id is {told['request-id']}."
        until(lambda: line in gateway.log.read_text())

        assert chat(client.with_options(base_url=gateway.url), "open", HELLO)[0] == "open answers"
        for path in ("/models", "/health/liveliness", "/health/readiness"):
            assert urllib.request.urlopen(gateway.url + path).status == 200
        if decided_by == "worker":
            until(lambda: worker.status()["leases"]["open"] == 0)


class Calls:
    """A gateway that follows a worker which hears nothing of its fallbacks."""

    def __init__(self, limit, **keys):
        url = "http://model.test"
        models = {"down": at(url), "org/A": at(url, **limit), "B": at(url)}
        routes = [route("r", "down", "org/A", "B", **keys), route("s", "org/A", "B")]
        self.policy = policy_of(document(models, routing={"decisions": routes}))
        self.worker, self.local = Engine(self.policy), LocalEngine(self.policy, 0.5, "g", 0, None)

    def tried(self, request_id, name, most=9):
        """The models that a call tries, if it stops at the `most`th and leaves that call open."""
        decision = self.worker.route(Request(request_id=request_id, route=name, input_tokens=40), 1)
        decision["time"] = time.time()
        asked = Asked(CHAT, {}, self.policy, self.policy.recipes["default"].routes[name], {})
        asked.first_blocks = self.local.used_up_by_fallbacks(decision)
        self.local.follow(decision)
        chain, models = Chain(asked, decision, True, self.local, self.local.observe), []
        while len(models) < most and (turn := asyncio.run(chain.next())):
            models.append(turn[1]["model"])
        return " ".join(models)


@pytest.mark.parametrize("limit", [{"rpm": 2}, {"tpm": 100}])
def test_a_first_choice_does_not_take_the_room_that_fallbacks_have_just_used(limit):
    calls = Calls(limit)
    assert [calls.tried(n, "r", 2) for n in "abc"] == ["down org/A", "down org/A", "down B"]
    assert calls.tried("d", "s") == "B"


@pytest.mark.parametrize(
    ("on_unavailable", "tried"), [({}, "down B org/A"), ({"on_unavailable": "fail"}, "down B")]
)
def test_a_busy_fallback_is_only_a_last_resort(on_unavailable, tried):
    calls = Calls({"max_inflight": 1}, algorithm={"type": "static"} | on_unavailable)
    assert (calls.tried("a", "r", 2), calls.tried("b", "r")) == ("down org/A", tried)
