"""Guards in the gateway, in one process. A worker's engine reads the very fields that the gateway would send it."""

import asyncio
from types import SimpleNamespace

import pytest

from harness.builders import document, policy_of
from selector import Engine, Request
from streams.gateway.refusals import refusal_of
from streams.gateway.service import Gateway
from streams.providers.apis import CHAT, EMBEDDINGS, MESSAGES, RESPONSES

ADDRESS = "kim@example.com"
GUARD = {"when": {"type": "pii", "name": "strict"}, "require": {"data_class": "pii"}}
HELLO = [{"role": "user", "content": "Hello"}]


def policy(*guards, api_format="openai"):
    common = {"backend_refs": [{"base_url": "http://127.0.0.1:9/v1"}], "api_format": api_format}
    models = {"cloud": common | {"data_classes": ["public"]}, "home": common | {"data_classes": ["pii"]}}
    signals = {"pii": [{"name": "strict"}], "keywords": [{"name": "urgent", "keywords": ["urgent"]}]}
    config = document(models, routing={"signals": signals}, guards=list(guards))
    urgent = {"name": "urgent", "priority": 9, "rules": {"type": "keyword", "name": "urgent"}}
    config["routing"]["decisions"].append(urgent | {"modelRefs": [{"model": "home"}]})
    return policy_of(config)


def decide(own, workers_policy, api, **body):
    """The model, and whether the worker chose it."""
    settings = SimpleNamespace(cluster=None, http=("127.0.0.1", 0), allow_anonymous=False, seed=0)
    gateway = Gateway(own, settings, None, None)

    async def ask(fields, *_):
        assert ADDRESS not in repr(fields)
        return Engine(workers_policy).route(Request(**fields), 1.0)

    async def run():
        gateway.workers = SimpleNamespace(ask=ask, reports=SimpleNamespace(add=lambda *_: None))
        return await gateway._decide(await gateway.read(api, {"model": "auto"} | body, {}, None), "")

    decision, by_worker = asyncio.run(run())
    return decision["model"], by_worker


@pytest.mark.parametrize(
    ("api", "body"),
    [
        (CHAT, {"messages": [{"role": "system", "content": ADDRESS}, *HELLO]}),
        (CHAT, {"messages": HELLO, "functions": [{"name": "f", "description": ADDRESS}]}),
        (RESPONSES, {"input": ADDRESS}),
        (RESPONSES, {"input": "Hello", "instructions": ADDRESS}),
        (RESPONSES, {"input": [{"type": "function_call_output", "output": ADDRESS}]}),
        (MESSAGES, {"messages": HELLO, "system": ADDRESS}),
        (MESSAGES, {"messages": HELLO, "system": [{"type": "text", "text": ADDRESS}]}),
    ],
)
def test_every_api_is_read(api, body):
    guarded = policy(GUARD, api_format="anthropic" if api is MESSAGES else "openai")
    assert decide(guarded, guarded, api, **body) == ("home", True)


def test_a_worker_whose_policy_lacks_the_guard_is_not_followed():
    assert decide(policy(GUARD), policy(), RESPONSES, input=ADDRESS) == ("home", False)
    assert decide(policy(GUARD), policy(), RESPONSES, input="Hello") == ("cloud", True)


@pytest.mark.parametrize("guards", [[], [GUARD]])
def test_a_guard_does_not_make_rules_read_a_text_that_is_to_be_embedded(guards):
    assert decide(policy(*guards), policy(*guards), EMBEDDINGS, input="urgent") == ("cloud", True)


@pytest.mark.parametrize("is_pinned", [True, False])
def test_a_refusal_names_the_guard_that_ruled_the_model_out(is_pinned):
    request = Request(request_id="r", model="cloud", prompt=ADDRESS)
    decision = Engine(policy(GUARD | {"name": "personal"})).route(request, 1.0)
    message = str(refusal_of(decision, is_pinned=is_pinned))
    assert "Rejected for: data_class. The request matched the guard personal." in message
    assert ("auto" in message) == is_pinned
