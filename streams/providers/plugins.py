"""Applies a route's plugins to a caller's body."""

from typing import Any

from selector.loopers.conversation import is_allowed, name_of
from selector.model.specs import CallRules, Edits
from selector.policy import Route
from streams.providers.apis import CHAT, EMBEDDINGS, MESSAGES, RESPONSES, Api

_BUDGET_KEYS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_BUDGET_KEYS_BY_API = {
    CHAT: ("max_completion_tokens", "max_tokens"),
    RESPONSES: ("max_output_tokens",),
    MESSAGES: ("max_tokens",),
}
_TOOL_KEYS = ("tools", "tool_choice", "parallel_tool_calls", "functions", "function_call")


def apply_plugins(body: dict[str, Any], api: Api, route: Route) -> None:
    edits, rules = route.edits or Edits(), route.call_rules
    asked_budget = body.get("max_tokens")
    for key in rules.blocked_params:
        body.pop(key, None)
    if api is EMBEDDINGS:
        return
    for field in edits.dropped:
        for key in {"tools": _TOOL_KEYS, "max_output_tokens": _BUDGET_KEYS}.get(field, [field]):
            body.pop(key, None)
    if rules.allowed_tools or rules.blocked_tools:
        _filter_tools(body, rules)
    if api is MESSAGES and not edits.default_budget and asked_budget is not None:
        body["max_tokens"] = asked_budget  # Anthropic requires one
    _limit_budget(body, api, edits)
    if edits.system_prompt:
        _add_system_prompt(body, api, edits.system_prompt[0], edits.system_prompt[1] == "replace")


def _filter_tools(body: dict[str, Any], rules: CallRules) -> None:
    for key, choice_key in (("tools", "tool_choice"), ("functions", "function_call")):
        given = body.pop(key, None)
        tools = (
            [t for t in given if isinstance(t, dict) and is_allowed(t, rules)]
            if isinstance(given, list)
            else []
        )
        choice = body.get(choice_key)
        is_named = isinstance(choice, dict) and not choice.keys().isdisjoint(("name", "function", "custom"))
        if not tools or (is_named and name_of(body[choice_key]) not in map(name_of, tools)):
            body.pop(choice_key, None)  # a provider refuses to force a tool that it was not given
        if tools:
            body[key] = tools
    if "tools" not in body:
        body.pop("parallel_tool_calls", None)


def _limit_budget(body: dict[str, Any], api: Api, edits: Edits) -> None:
    own_keys, limit = _BUDGET_KEYS_BY_API[api], edits.budget_limit
    if all(body.get(key) is None for key in own_keys) and (budget := edits.default_budget or limit):
        body[own_keys[0]] = budget
    for key in _BUDGET_KEYS:
        # Some servers read -1 as no limit, and text as a number.
        if limit and (given := body.get(key)) is not None and not (type(given) is int and 0 < given <= limit):
            body[key] = limit


def _add_system_prompt(body: dict[str, Any], api: Api, text: str, replaces: bool) -> None:
    key = "input" if api is RESPONSES else "messages"
    if replaces and isinstance(items := body.get(key), list):
        body[key] = [
            m for m in items if not (isinstance(m, dict) and m.get("role") in ("system", "developer"))
        ]
    if api is not CHAT:
        key = "instructions" if api is RESPONSES else "system"
        body[key] = text if replaces else _before(text, body.get(key))
    elif body[key] and (first := body[key][0]).get("role") == "system":
        body[key] = [first | {"content": _before(text, first.get("content"))}, *body[key][1:]]
    else:
        body[key] = [{"role": "system", "content": text}, *body[key]]


def _before(text: str, content: Any) -> Any:
    if isinstance(content, list):
        return [{"type": "text", "text": text}, *content]
    return f"{text}\n\n{content}" if content else text
