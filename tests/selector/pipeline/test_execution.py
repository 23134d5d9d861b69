"""What a request with `execute` sends, and what it is routed by."""

import pytest

from harness.builders import Driver
from selector import Request
from selector.model.decision import Refusal
from selector.pipeline.execution import call_body, plain_request

HELLO = [{"role": "user", "content": "Hello"}]
TOOLS = [{"type": "function", "function": {"name": "look_up"}}]


def request(**fields):
    return Request(request_id="x", execute=True, **fields)


@pytest.mark.parametrize(
    ("fields", "more"),
    [
        ({"prompt": "Hello"}, {}),
        ({"params": {"messages": HELLO, "model": "dear", "stream": True, "seed": 1}}, {"seed": 1}),
        ({"messages": HELLO, "max_output_tokens": 5}, {"max_completion_tokens": 5}),
        ({"messages": HELLO, "max_output_tokens": 5, "params": {"max_tokens": 9}}, {"max_tokens": 9}),
        ({"messages": HELLO, "temperature": 1, "params": {"temperature": 0}}, {"temperature": 0}),
    ],
)
def test_the_body_of_a_chat_call(fields, more):
    assert call_body(request(**fields)) == ("chat", {"messages": HELLO} | more)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({}, "no_prompt"),
        ({"prompt": "Hello", "params": []}, "invalid_field"),
        ({"prompt": "Hello", "api": "speech"}, "invalid_field"),
        ({"prompt": "Hello", "api": "responses"}, "invalid_field"),
        ({"prompt": "Hello", "params": {"messages": HELLO}}, "invalid_field"),
    ],
)
def test_a_request_that_gives_no_one_body_is_refused(fields, reason):
    with pytest.raises(Refusal) as refused:
        call_body(request(**fields))
    assert refused.value.reason == reason


@pytest.mark.parametrize(
    "fields",
    [
        {"params": {"max_tokens": 5000}, "max_output_tokens": 1},
        {"params": {"max_completion_tokens": 5000}, "max_output_tokens": 1},
        {"params": {"max_completion_tokens": 5000, "max_tokens": 1}},
        {"params": {"max_completion_tokens": 1, "max_tokens": 5000}},
        {"params": {"max_tokens": 100, "n": 50}, "n": 1},
        {"params": {"max_tokens": 5000, "tenant": "rich"}},
    ],
)
def test_params_do_not_get_past_a_budget(fields):
    tenants = [{"name": "poor", "budget": {"amount": 0.001, "period": "month"}}, {"name": "rich"}]
    engine = Driver({"A": {"price": 1}}, tenants=tenants).engine

    def route(request_id, **given):
        plain = plain_request(request(prompt="Hello", tenant="poor", **given), engine.policy)
        return engine.decide(plain.model_copy(update={"request_id": request_id}), 1000.0, queue="q")

    assert route("dear", **fields)["reason"] == "tenant_budget"
    assert route("cheap", params={"max_tokens": 100})["status"] == "selected"


def test_params_do_not_get_past_a_constraint():
    driver = Driver({"A": {"capabilities": ["chat"], "context_window_size": 100}})
    bodies = [{"messages": HELLO}, {"messages": HELLO, "tools": TOOLS}, {"messages": HELLO * 500}]
    decisions = [driver.ask(execute=True, params=body) for body in bodies]
    assert [each["status"] == "running" for each in decisions] == [True, False, False]


def test_only_requests_that_are_alike_share_a_queue():
    driver = Driver({"A": {}})

    def queue(**fields):
        return driver.ask(execute=True, **{"prompt": "Hello", "deadline_ms": 5000} | fields)["queue"]

    assert queue() == queue(prompt="Bye", deadline_ms=8000)
    assert len({queue(), queue(tenant="t"), queue(deadline_ms=9000), queue(model="A")}) == 4
