"""What the live page is told: limits, findings and the changes of a reload."""

from collections import Counter

import pytest

from harness.builders import Driver, document, multi_factor, policy_of
from selector.analysis import limit_use as module
from selector.analysis.limit_use import limit_use
from selector.analysis.policy_changes import policy_changes
from selector.analysis.status import status_of
from streams.worker.web.attention import findings


def found(d, last_hour=(), rejections=()):
    status = status_of(d.engine) | {"limits": limit_use(d.engine), "reload_error": None}
    return [" ".join(each) for each in findings(status, [], last_hour, Counter(rejections))]


@pytest.mark.parametrize("scope", ["worker", "cluster"])
def test_a_limit_is_near_from_80_percent_until_the_minute_has_passed(scope):
    d = Driver({"A": {"backend_refs": [{"name": "eu", "rpm": 5}]}}, limits={"scope": scope})
    for _ in range(3):
        d.end(d.ask()["request_id"])
    assert found(d) == []
    d.ask()
    assert found(d) == ["Near limit A/eu has used 80% of its rpm: 4 of 5"]
    assert limit_use(d.engine)["fullest"][0]["scope"] == scope
    d.engine.advance(d.now + 61)
    assert found(d) == []


def test_budgets_of_listed_and_unlisted_tenants_within_bounds(monkeypatch):
    budget = {"budget": {"amount": 2, "period": "day"}}
    d = Driver({"A": {"price": 1000}}, tenants=[{"name": "idle"} | budget, {"name": "*"} | budget])
    for tenant, tokens in (("big", 1700), ("small", 100)):
        d.ask(tenant=tenant, input_tokens=tokens, max_output_tokens=100)
    rows = limit_use(d.engine)["fullest"]
    assert [(row["name"], row["used"]) for row in rows] == [("big", 1.8), ("small", 0.2), ("idle", 0)]
    assert found(d) == ["Near limit Tenant big has used 90% of its budget for the day: 1.8 of 2"]
    monkeypatch.setattr(module, "MAX_ROWS", 1)
    monkeypatch.setattr(module, "MAX_UNLISTED_ACCOUNTS", 1)
    use = limit_use(d.engine)
    assert (len(use["fullest"]), use["left_out"], use["unread_accounts"]) == (1, 1, 1)


def test_slow_is_against_the_past_the_other_deployments_or_a_ceiling():
    d = Driver({"A": {"backend_refs": [{"name": "eu"}, {"name": "us"}]}})
    for _ in range(5):
        assert found(d) == []
        d.end(model="A", deployment="eu", ttft_ms=200)
        d.end(model="A", deployment="us", ttft_ms=400)
    sibling = "Slow A/us has a TTFT p95 of 400 ms, against 200 ms on eu"
    assert found(d, [{"p95_ms": {"A": 201}}] * 3, [("A", "context")]) == [sibling]
    assert found(d, [{"p95_ms": {"A": 200}}] * 3, [("A", "slo_ttft")]) == [
        "Slow A has a TTFT p95 of 400 ms, against its usual 200 ms",
        sibling,
        "Slow A is over the TTFT ceiling (slo_ttft), so a route turns it down",
    ]


def backend(**keys):
    return document({"A": {"backend_refs": [{"name": "eu", "base_url": "http://127.0.0.1:9/v1"} | keys]}})


def answering(text):
    plugin = {"type": "fast_response", "configuration": {"message": text}}
    return document({"A": {}}, route={"plugins": [plugin]})


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (backend(), backend(), []),
        (backend(), backend(rpm=5), ["providers.models[A].backend_refs[eu].rpm went from its default to 5"]),
        (backend(api_key="one"), backend(api_key="two"), ["The address, key or headers of A/eu changed"]),
        (
            backend(),
            backend(base_url="http://127.0.0.1:9/x"),
            ["The address, key or headers of A/eu changed"],
        ),
        (answering("one"), answering("two"), ["The plugins of route r changed"]),
        (
            document({"A": {}}, multi_factor(weights={"load": 1})),
            document({"A": {}}, multi_factor(weights={"load": 0.5})),
            ["routing.decisions[r].algorithm.multi_factor.weights.load went from 1.0 to 0.5"],
        ),
        (
            document({"A": {}, "B": {}}),
            document({"A": {}, "B": {}}, refs=[{"model": "B"}, {"model": "A"}]),
            ["routing.decisions[r].modelRefs has another order"],
        ),
        (
            document({"A": {"provider_model_id": "one"}}),
            document({"A": {"provider_model_id": "two"}}),
            ["providers.models[A].provider_model_id changed"],
        ),
    ],
)
def test_a_reload_names_each_change_and_quotes_no_free_text(old, new, expected):
    assert policy_changes(policy_of(old), policy_of(new)) == expected
