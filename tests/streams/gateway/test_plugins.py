import pytest

from harness.builders import document, policy_of
from streams.providers.apis import CHAT, MESSAGES, RESPONSES
from streams.providers.plugins import apply_plugins
from tests.gateways import HELLO, plugins

LIMIT, PROMPT = {"request_params": {"max_tokens_limit": 50}}, {"system_prompt": {"system_prompt": "Ours."}}
REPLACE = {"system_prompt": {"system_prompt": "Ours.", "mode": "replace"}}
NO_SHELL = {"tools": {"mode": "filtered", "block_tools": ["shell"]}}
LOOK, SHELL = ({"type": "function", "function": {"name": name}} for name in ("look", "shell"))


def system(text):
    return {"messages": [{"role": "system", "content": text}, *HELLO]}


@pytest.mark.parametrize(
    ("api", "configured", "body", "expected"),
    [
        (CHAT, LIMIT, {}, {"max_completion_tokens": 50}),
        (
            CHAT,
            LIMIT,
            {"max_tokens": 7, "max_completion_tokens": 99},
            {"max_tokens": 7, "max_completion_tokens": 50},
        ),
        (CHAT, LIMIT, {"max_output_tokens": 1}, {"max_output_tokens": 1, "max_completion_tokens": 50}),
        (RESPONSES, NO_SHELL, {"tools": [LOOK | {"name": "shell"}]}, {}),
        (CHAT, LIMIT, {"max_tokens": -1}, {"max_tokens": 50}),
        (RESPONSES, {"request_params": {"default_max_tokens": 9}}, {}, {"max_output_tokens": 9}),
        (
            MESSAGES,
            {"request_params": {"blocked_params": ["max_tokens", "top_k"]}},
            {"max_tokens": 5, "top_k": 1},
            {"max_tokens": 5},
        ),
        (CHAT, PROMPT, system("Mine."), system("Ours.\n\nMine.")),
        (CHAT, REPLACE, system("Mine."), system("Ours.")),
        (
            RESPONSES,
            REPLACE,
            {"input": system("Mine.")["messages"]},
            {"input": HELLO, "instructions": "Ours."},
        ),
        (
            MESSAGES,
            PROMPT,
            {"system": [{"text": "Mine."}]},
            {"system": [{"type": "text", "text": "Ours."}, {"text": "Mine."}]},
        ),
        (CHAT, {"tools": {"mode": "none"}}, {"tools": [LOOK], "tool_choice": "auto", "functions": []}, {}),
        (CHAT, NO_SHELL, {"tools": [LOOK, SHELL], "tool_choice": SHELL}, {"tools": [LOOK]}),
        (CHAT, NO_SHELL, {"functions": [{"name": "shell"}], "function_call": "auto"}, {}),
        (MESSAGES, NO_SHELL, {"tools": [{"name": "look"}], "tool_choice": {"type": "any"}}, None),
    ],
)
def test_plugins(api, configured, body, expected):
    (route,) = policy_of(document({"A": {}}, route={"plugins": plugins(**configured)})).all_routes()
    apply_plugins(edited := dict(body), api, route)
    assert edited == (body if expected is None else expected)
