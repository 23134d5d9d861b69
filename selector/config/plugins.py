"""The plugins that bear on selection. All others are accepted and listed."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field

from selector.config.faults import Findings
from selector.config.section import KeyPath, Label, NonNegative, Section
from selector.config.typed import to_section
from selector.policy import Edits

_FIELD_BY_PARAMETER = {
    "max_tokens": "max_output_tokens",
    "max_completion_tokens": "max_output_tokens",
    "max_output_tokens": "max_output_tokens",
    "tools": "tools",
    "response_format": "response_format",
}


class Plugin(Section):
    type: Label
    configuration: dict[str, Any] = Field(default_factory=dict, exclude=True)


class _Settings(Section):
    """The keys of all four plugins. None of them clash."""

    is_open = True
    enabled: bool = True
    message: str = ""
    mode: str | None = None
    system_prompt: str = ""
    default_max_tokens: NonNegative | Literal["auto"] | None = None
    max_tokens_limit: NonNegative | None = None
    blocked_params: list[str] = Field(default_factory=list)


def compile_plugins(
    plugins: Sequence[Plugin], path: KeyPath, findings: Findings
) -> tuple[Edits | None, str | None]:
    """How the request would be changed, and the fixed answer of a `fast_response`."""
    active: dict[str, _Settings] = {}
    for position, plugin in enumerate(plugins):
        if plugin.type not in ("fast_response", "request_params", "tools", "system_prompt"):
            findings.unused.add(f"plugin {plugin.type}")
            findings.ignored.add((*path, position))
            continue
        settings = to_section(
            _Settings, dict(plugin.configuration), findings, (*path, position, "configuration")
        )
        if settings and settings.enabled:
            active[plugin.type] = settings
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
    return None if edits == Edits() else edits, active[
        "fast_response"
    ].message if "fast_response" in active else None
