"""What a recording without prompts can and cannot tell about another policy.

It holds the results of the signals that the recorded policy read. Another policy can use a result only for a signal
with the same definition, whatever its name.
"""

from collections.abc import Mapping
from typing import Any

from selector.model.decision import Decision
from selector.model.events import Request
from selector.policy import Policy, Recipe
from selector.signals.library import READ_CONTENT

_NEED_TEXT = ("no_prompt", "selector_unavailable")
_READ_NO_TEXT = ("authz:", "context:", "projection")


def _recipe(policy: Policy, request: Request) -> Recipe | None:
    return policy.recipes.get(policy.entry_names.get(request.model or "", "default"))


def _definitions(policy: Policy, request: Request) -> Mapping[str, str]:
    return recipe.content_signals if (recipe := _recipe(policy, request)) else {}


def _with_keyword_misses(signals: dict[str, Any], recipe: Recipe | None) -> dict[str, Any]:
    """The empty list stands for the literal keywords that the index did not find. It says nothing of a pattern."""
    misses = {key: False for key in (recipe.indexed_signals if recipe else ()) if key.startswith("keyword:")}
    return misses | {key: result for key, result in signals.items() if key != "keyword"}


def translated(
    request: Request, recorded_by: Policy, other: Policy, live: Mapping[str, Any] | None
) -> Request:
    """The request with those of its recorded results that hold under the other policy, by that policy's names."""
    update = {}
    if request.signals:
        old, new = _definitions(recorded_by, request), _definitions(other, request)
        signals = request.signals
        if live and "routes_ruled_out" in live and signals.get("keyword") == []:
            signals = _with_keyword_misses(signals, _recipe(recorded_by, request))
        update["signals"] = _holding(signals, old, new)
    if request.guard_signals:
        read = {key: each for key, each in request.guard_signals.items() if not key.startswith("projection")}
        old, new = (policy.recipes["default"].content_signals for policy in (recorded_by, other))
        update["guard_signals"] = _holding(read, old, new)
    return request.model_copy(update=update)


def _holding(signals: dict[str, Any], old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, Any]:
    if old == new:
        return signals
    results = {old[key]: result for key, result in signals.items() if key in old}
    kept = {key: result for key, result in signals.items() if key.partition(":")[0] not in READ_CONTENT}
    return kept | {key: results[definition] for key, definition in new.items() if definition in results}


def lacking(decision: Decision, live: Mapping[str, Any] | None) -> list[str]:
    """What this replayed decision needed and the recording lacks. `live` is the decision that was really given."""
    unknown_live = (live or {}).get("unknown_signals", ())
    names = [
        key
        for key in decision.get("unknown_signals", ())
        if key.partition(":")[0] in READ_CONTENT and key not in unknown_live
    ]
    if "guards" in decision:
        unknown_live = (live or {}).get("guards", {}).get("unknown_signals", ())
        names += [
            key
            for key in decision["guards"].get("unknown_signals", ())
            if not key.startswith(_READ_NO_TEXT) and key not in unknown_live
        ]
    # Without the index, a long list is recorded without its misses, and only as far as the route that matched.
    is_cut = live and "signals_left_out" in live and "routes_ruled_out" not in live
    if live and is_cut and live.get("route") != decision.get("route"):
        names.append("the signals of another route")
    if decision["reason"] in _NEED_TEXT and (live or {}).get("reason") != decision["reason"]:
        names.append("the prompt")
    return names
