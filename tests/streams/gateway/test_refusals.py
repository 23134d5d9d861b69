"""Which refusals tell an SDK not to try again, and which names are listed. The decisions are the engine's own."""

import pytest

from harness.builders import document, policy_of
from selector import Completion, Engine, Request
from selector.pipeline.execution import target_of
from streams.gateway.names import model_list
from streams.gateway.refusals import Refused, refusal_of
from streams.gateway.requests import NO_SIGNALS, RequestReader
from streams.providers.apis import CHAT
from tests.gateways import HELLO, plugins, route


def model(backend=None, **keys):
    return {"backend_refs": [{"base_url": "http://model.test"} | (backend or {})]} | keys


def named(name, *models, **keys):
    return route(name, *models, model_names=[name], **keys)


def policy(*more, **top):
    models = {
        "open": model({"region": "eu"}, price=1),
        "public": model(data_classes=["public"]),
        "small": model({"tpm": 100}),
        "failing": model(),
        "off": model({"enabled": False}),
        "private": model({"tenants": ["vip"]}),
        "unplaced": {},
        "any": model(provider_model_id="*"),
    }
    dear = {
        "type": "multi_factor",
        "multi_factor": {"slo": {"max_cost_per_1m": 0.1}, "on_no_candidates": "fail"},
    }
    routes = [
        named("chat", "public", "open"),
        named("pair", "public", "failing", algorithm={"type": "static", "minimum_candidates": 2}),
        named("strict", "public", "failing", algorithm={"type": "static", "on_unavailable": "fail"}),
        named("dear", "open", algorithm=dear),
        named("retired", "open", algorithm={"type": "elo"}),
        named("closed", plugins=plugins(fast_response={"message": "No."})),
        route("wild", "any", model_names=["openai/*"]),
        *more,
    ]
    tenants = [
        {"name": "european", "regions": ["eu"]},
        {"name": "thrifty", "budget": {"amount": 1, "period": "day"}},
        {"name": "careful", "data_class": "pii"},
        {"name": "kept", "routes": ["chat"]},
    ]
    return policy_of(document(models, routing={"decisions": routes}, tenants=tenants, **top))


@pytest.mark.parametrize(
    ("name", "fields", "status", "code", "is_lasting"),
    [
        ("auto", {}, 503, "no_route", True),
        ("public", {"data_class": "pii"}, 503, "no_eligible_candidates", True),
        ("pair", {"data_class": "pii"}, 503, "minimum_candidates", True),
        ("dear", {"input_tokens": 9}, 503, "no_candidates", True),
        ("retired", {}, 503, "algorithm_unavailable", True),
        ("nothing", {}, 404, "unknown_model", True),
        ("small", {"input_tokens": 101}, 429, "throttled", True),
        ("small", {"input_tokens": 60}, 429, "throttled", False),
        ("strict", {"data_class": "pii"}, 503, "unhealthy", False),
    ],
)
def test_only_a_refusal_that_outlasts_any_wait_says_not_to_retry(name, fields, status, code, is_lasting):
    engine = Engine(policy())
    engine.route(Request(request_id="earlier", model="small", input_tokens=60), 0)
    for n in "abcde":
        engine.route(Request(request_id=n, model="failing"), 0)
        engine.observe(Completion(request_id=n, http_status=500), 0)
    now, later = (engine.route(Request(request_id=str(s), model=name, **fields), s) for s in (1, 9000))
    refusal = refusal_of(now)
    assert (refusal.status, refusal.code) == (status, code)
    assert (refusal.headers.get("x-should-retry") == "false") == is_lasting == (later["status"] != "selected")
    if status == 503:
        assert refusal.body(CHAT)["error"]["type"] == (
            "invalid_request_error" if is_lasting else "server_error"
        )


def test_a_call_whose_signals_could_not_be_computed_may_be_tried_again():
    reader, body = RequestReader(policy(), {}), {"model": "auto", "messages": HELLO}
    for computed, header in ((None, "false"), (NO_SIGNALS, None)):
        with pytest.raises(Refused) as raised:
            reader.read(CHAT, body, reader.request(CHAT, body, {}, None), computed)
        assert raised.value.headers.get("x-should-retry") == header


def listed(policy, tenant=None):
    return {each["id"] for each in model_list(policy, tenant)["data"]}


@pytest.mark.parametrize(
    ("tenant", "names"),
    [
        (None, "chat pair strict dear closed open public small failing"),
        ("vip", "chat pair strict dear closed open public small failing private"),
        ("european", "chat dear closed open"),
        ("thrifty", "chat dear closed open"),
        ("careful", "chat strict dear closed open small failing"),
        ("kept", "chat open public"),
    ],
)
def test_the_names_that_are_listed(tenant, names):
    rules = policy()
    assert listed(rules, tenant) == set(names.split())
    for name in set(names.split()) - {"dear"}:  # the list does not look at SLOs
        request = Request(request_id="r", tenant=tenant, **target_of(name, tenant, rules))
        assert Engine(rules).route(request, 0)["status"] == "selected", name


def test_auto_is_listed_once_a_route_that_can_serve_needs_no_name():
    assert "auto" not in listed(policy(route("rest", "unplaced")))
    assert "auto" in listed(policy(route("rest", "open")))
    providers = {"defaults": {"model": "A"}, "models": [{"name": "A"} | model()]}
    assert "auto" in listed(policy_of({"providers": providers}))
