"""The plugins that bear on selection. All others are accepted and listed."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from pydantic import Field

from selector.model.specs import CallRules, Edits
from selector.schema.diagnostics import Diagnostics
from selector.schema.section import KeyPath, Label, NonNegative, Section
from selector.schema.typed import to_section

_FIELD_BY_PARAMETER = {
    "max_tokens": "max_output_tokens",
    "max_completion_tokens": "max_output_tokens",
    "max_output_tokens": "max_output_tokens",
    "tools": "tools",
    "response_format": "response_format",
}
# A looper sends none of these from the request, and cannot work without its own.
_LOOPERS_OWN = frozenset({"model", "messages", "logprobs", "top_logprobs", "reasoning_effort"})
_CALLS_OWN = frozenset({"model", "messages", "input", "stream"})


class Plugin(Section):
    type: Label
    """This is the kind of plugin: `fast_response`, `system_prompt`, `request_params` or `tools`. Any other
    kind is accepted and ignored."""
    configuration: dict[str, Any] = Field(default_factory=dict, exclude=True)
    """These are the plugin's settings. Each key belongs to the kind of plugin that its meaning names."""


class _Settings(Section):
    """The keys of all four plugins. None of them clash."""

    is_open = True
    enabled: bool = True
    """With `false`, the plugin has no effect."""
    message: str = ""
    """For `fast_response`, this is the text that answers the request with no call to a model."""
    mode: str | None = None
    """For `system_prompt`, `replace` replaces the request's system messages, and any other value adds to
    them. For `tools`, `none` removes all tools, and `filtered` applies the two lists of tools."""
    system_prompt: str = ""
    """For `system_prompt`, this is the text of the system message."""
    default_max_tokens: NonNegative | Literal["auto"] | None = None
    """For `request_params`, this is the output budget of a request that gives none."""
    max_tokens_limit: NonNegative | None = None
    """For `request_params`, this is the highest output budget that any call may have."""
    blocked_params: list[str] = Field(default_factory=list)
    """For `request_params`, these are the parameters that are removed from each call."""


class _LooperSettings(_Settings):
    """With the keys that other routes leave to their caller."""

    allow_tools: list[str] = Field(default_factory=list)
    """For `tools` with `mode: filtered`, these are the only tools that calls may offer. An empty list allows
    all."""
    block_tools: list[str] = Field(default_factory=list)
    """For `tools` with `mode: filtered`, these are the tools that calls may not offer."""
    # Both hold of every call, since a looper asks for one choice and sends no parameter that it does not know.
    max_n: Any = None
    """For `request_params`, this is accepted and changes nothing. A looper always asks for one choice."""
    strip_unknown: Any = None
    """For `request_params`, this is accepted and changes nothing. A looper never sends a parameter that it
    does not know."""


def compile_plugins(
    plugins: Sequence[Plugin], path: KeyPath, diagnostics: Diagnostics, has_looper: bool
) -> tuple[Edits | None, CallRules, str | None]:
    """How the request would be changed, the rules for its calls, and the fixed answer of a `fast_response`."""
    active: dict[str, _Settings] = {}
    kind = _LooperSettings if has_looper else _Settings
    unapplied: list[KeyPath] = []
    tool_lists: tuple[tuple[str, ...], tuple[str, ...]] = (), ()
    for position, plugin in enumerate(plugins):
        if plugin.type not in ("fast_response", "request_params", "tools", "system_prompt"):
            diagnostics.unused.add(f"plugin {plugin.type}")
            diagnostics.ignored.add((*path, position))
            unapplied += [(*path, position)] if _is_on(plugin.configuration.get("enabled", True)) else []
            continue
        at = (*path, position, "configuration")
        settings = to_section(kind, dict(plugin.configuration), diagnostics, at)
        if settings and settings.enabled:
            active[plugin.type] = settings
            if plugin.type == "tools":
                given = plugin.configuration if settings.mode == "filtered" else {}
                tool_lists = _names(given.get("allow_tools")), _names(given.get("block_tools"))
            unapplied += [(*at, *inner) for inner in _unapplied(plugin, settings)]
    limits = active.get("request_params", _Settings())
    dropped = {_FIELD_BY_PARAMETER[name] for name in limits.blocked_params if name in _FIELD_BY_PARAMETER}
    if "tools" in active and active["tools"].mode == "none":
        dropped.add("tools")
    prompt = active["system_prompt"].system_prompt if "system_prompt" in active else ""
    default = limits.default_max_tokens
    edits = Edits(
        dropped=tuple(sorted(dropped)),
        default_budget=int(default) if isinstance(default, float) and default else None,
        budget_is_automatic=default == "auto",
        budget_limit=int(limits.max_tokens_limit or 0) or None,
        added_tokens=-(-len(prompt.encode()) // 4),
        system_prompt=(prompt, active["system_prompt"].mode) if prompt else None,
    )
    fixed_response = active["fast_response"].message if "fast_response" in active else None
    blocked = tuple(sorted(set(limits.blocked_params) - (_LOOPERS_OWN if has_looper else _CALLS_OWN)))
    rules = CallRules(*tool_lists, blocked, edits.budget_limit)
    if has_looper and fixed_response is None:
        for where in unapplied:
            diagnostics.warn(where, "is not applied to the calls that this route's looper makes")
    return None if edits == Edits() else edits, rules, fixed_response


def _names(value: Any) -> tuple[str, ...]:
    """Only a looper's route refuses a list of the wrong shape."""
    return tuple(str(name).strip() for name in (value if isinstance(value, list) else [value]) if name)


def _is_on(value: Any) -> bool:
    return bool(value) and str(value).lower() not in ("false", "no", "off", "0")


def _unapplied(plugin: Plugin, settings: _Settings) -> Iterator[KeyPath]:
    applied = set(_LooperSettings.model_fields)
    if plugin.type == "tools" and settings.mode not in ("filtered", "none"):
        applied -= {"allow_tools", "block_tools"}
        if settings.mode not in (None, "passthrough"):
            applied.remove("mode")
    yield from ((key,) for key, value in plugin.configuration.items() if key not in applied and _is_on(value))
    yield from (
        ("blocked_params", n) for n, name in enumerate(settings.blocked_params) if name in _LOOPERS_OWN
    )
