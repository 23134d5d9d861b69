"""What differs between two policies, in the keys of the file."""

import json
from collections.abc import Iterator
from typing import Any

from selector.policy import Policy

# Any other text may be a prompt, or have come from an environment variable, so it is never quoted.
_QUOTED_KEYS = frozenset({"type", "model", "period", "scope", "region", "on_unavailable", "operator", "mode"})


def policy_changes(old: Policy, new: Policy) -> list[str]:
    changes = list(_differences("", "", old.settings, new.settings))
    for name, model in new.models.items():
        for spec in model.deployments:
            before = old.models[name].deployment(spec.name) if name in old.models else None
            if before and before.address != spec.address:
                changes.append(f"The address, key or headers of {name}/{spec.name} changed")
    routes = {(route.recipe, route.name): route for route in old.all_routes()}
    for route in new.all_routes():
        if (was := routes.get((route.recipe, route.name))) and any(
            getattr(was, part) != getattr(route, part) for part in ("edits", "fixed_response", "call_rules")
        ):
            changes.append(f"The plugins of route {route.name} changed")
    if old.tenant_by_key != new.tenant_by_key:
        changes.append("The tenants' keys changed")
    if not changes and old.version != new.version:
        changes.append("A shared block, or a file that the policy reads, changed")
    return changes


def _by_name(value: Any) -> dict[str, Any] | None:
    """A list's entries, if each has a name of its own."""
    if isinstance(value, list) and all(isinstance(each, dict) for each in value):
        for key in ("name", "model"):
            entries = {each[key]: each for each in value if isinstance(each.get(key), str)}
            if len(entries) == len(value):
                return entries
    return None


def _differences(path: str, key: str, old: Any, new: Any) -> Iterator[str]:
    """None stands for a key that is left out, or has its default."""
    if old == new:
        return
    if isinstance(old, dict | None) and isinstance(new, dict | None):
        old, new = old or {}, new or {}
        for each in old | new:
            yield from _differences(f"{path}.{each}" if path else each, each, old.get(each), new.get(each))
        return
    before, after = (_by_name([] if each is None else each) for each in (old, new))
    if before is not None and after is not None:
        for name in before | after:
            if name in before and name in after:
                yield from _differences(f"{path}[{name}]", name, before[name], after[name])
            else:
                yield f"{path}[{name}] was {'added' if name in after else 'removed'}"
        if [name for name in before if name in after] != [name for name in after if name in before]:
            yield f"{path} has another order"
    elif all(_may_quote(key, each) for each in (old, new)):
        was, now = (
            "its default" if each is None else json.dumps(each, ensure_ascii=False) for each in (old, new)
        )
        yield f"{path} went from {was} to {now}"
    else:
        yield f"{path} changed"


def _may_quote(key: str, value: Any) -> bool:
    return isinstance(value, int | float | None) or (key in _QUOTED_KEYS and isinstance(value, str))
