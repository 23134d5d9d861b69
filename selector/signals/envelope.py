"""The signals that read a request's size, parts and caller, and not its words."""

import re
from collections.abc import Callable
from math import inf
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from selector.model.content import (
    count_tool_calls,
    in_tool_loop,
    media_in,
    needed_capabilities,
    parts,
    roles_of,
)
from selector.model.events import Request
from selector.schema.section import Label, NonNegative, Section
from selector.signals.base import Bounds, Signal
from selector.signals.facts import NO, UNKNOWN, YES, Detector, Facts, Reading, reading_of


def _with_suffix(value: Any) -> Any:
    if isinstance(value, str) and (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([KM])", value.strip().upper())):
        return round(float(match[1]) * {"K": 1e3, "M": 1e6}[match[2]])
    return value


TokenCount = Annotated[NonNegative, BeforeValidator(_with_suffix, json_schema_input_type=float | str)]


class Context(Signal):
    min_tokens: TokenCount | None = None
    """The signal matches only if the input has at least this many tokens. You can write `8K` or `1M`.
    If the request has no `input_tokens`, the signal goes by an estimate from the prompt."""
    max_tokens: TokenCount | None = None
    """The signal matches only if the input has at most this many tokens, counted as for `min_tokens`."""

    def detector(self) -> Detector:
        low, high = self.min_tokens or 0, inf if self.max_tokens is None else self.max_tokens
        if (self.min_tokens is None and self.max_tokens is None) or low > high:
            raise ValueError("needs min_tokens, max_tokens, or both in that order")
        return lambda facts: (
            UNKNOWN if (tokens := facts.tokens()) is None else reading_of(low <= tokens <= high, tokens)
        )


class TextPredicate(Section):
    equals: str | None = None
    """The value must be this text."""
    among: list[str] | None = Field(None, alias="in")
    """The value must be one of these texts."""
    exists: bool | None = None
    """With `true` the key must be present, and with `false` it must be absent."""


class Metadata(Signal):
    key: Label
    """This is the key in the request's `metadata` that is tested."""
    predicate: TextPredicate
    """This is the test that the value must pass. Give exactly one of its keys."""

    @property
    def listed_values(self) -> frozenset[str]:
        """The values that match. Empty for `exists`."""
        test = self.predicate
        return frozenset(test.among or ()) if test.equals is None else frozenset([test.equals])

    def detector(self) -> Detector:
        if len(self.predicate.model_fields_set) != 1:
            raise ValueError("its predicate needs exactly one of equals, in and exists")
        key, exists, values = self.key, self.predicate.exists, self.listed_values

        def detect(facts: Facts) -> Reading:
            value = metadata.get(key) if (metadata := facts.request.metadata) else None
            if exists is None:
                return YES if value is not None and metadata_text(value) in values else NO
            if not exists:
                facts.always_listed.add(f"metadata:{self.name}")
            return reading_of((value is not None) == exists)

        return detect


def metadata_text(value: object) -> str:
    """As a policy would write it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _count_messages(request: Request, role: str | None) -> int:
    roles = roles_of(request.messages or []) or ["user"]
    return sum(role in (None, each) or (role == "non_user" and each != "user") for each in roles)


def _tool_choice(request: Request) -> str | None:
    """Anthropic's format spells `auto` and `none` as objects. Any other object forces a tool."""
    if not isinstance(choice := request.tool_choice, dict):
        return choice
    return str(choice["type"]) if choice.get("type") in ("auto", "none") else "required"


_COUNTS: dict[str, Callable[[Request, str | None], int]] = {
    "message": _count_messages,
    "tool_definition": lambda request, _: len(request.tools or ()),
    "assistant_tool_call": lambda request, _: count_tool_calls(request.messages or []),
    "assistant_tool_cycle": lambda request, _: _count_messages(request, "tool"),
    "active_tool_loop": lambda request, _: (
        request.continuation == "tool_loop" or in_tool_loop(request.messages or [])
    ),
    "image_content": lambda request, _: sum(media_in(m).count("vision") for m in request.messages or ()),
    "tool_choice_required": lambda request, _: _tool_choice(request) == "required",
    "tool_choice_none": lambda request, _: _tool_choice(request) == "none",
    "flow_tool_state": lambda request, _: 0,  # a paused workflow, and none is ever run here
}


class ConversationSource(Section):
    type: Label
    """This says what is counted: `message`, `tool_definition`, `assistant_tool_call`, `assistant_tool_cycle`,
    `active_tool_loop`, `image_content`, `tool_choice_required` or `tool_choice_none`. The type
    `flow_tool_state` is accepted, and always counts 0."""
    role: Label | None = None
    """For `message`, only messages with this role are counted."""


class ConversationFeature(Section):
    type: Literal["exists", "count"]
    """`exists` matches if there is at least one. `count` gives their number to the predicate."""
    source: ConversationSource
    """This says what is looked for."""


class Conversation(Signal):
    feature: ConversationFeature
    """This says what is measured in the conversation."""
    predicate: Bounds | None = None
    """These are the bounds that a count must lie within. Without them, any count matches."""

    def detector(self) -> Detector:
        source, counts = self.feature.source, self.feature.type == "count"
        if source.type not in _COUNTS:
            raise ValueError(f"its source type should be one of {', '.join(_COUNTS)}")

        def detect(facts: Facts) -> Reading:
            value = int(_COUNTS[source.type](facts.request, source.role))
            if facts.text is None and (source.type == "message" or not value):
                return UNKNOWN
            if not counts:
                return reading_of(value > 0)
            return reading_of(self.predicate is None or self.predicate.hold(value), value)

        return detect


class Subject(Section):
    kind: Literal["User", "Group"]
    """`User` is compared with the request's `user_id`, and `Group` with its `user_groups`."""
    name: Label
    """This is the user's id or the group's name."""


class RoleBinding(Signal):
    role: Label
    """This is the role that the subjects get. A rule tests it as `{type: authz, name: ROLE}`."""
    subjects: list[Subject]
    """These are the users and groups that have the role."""

    def detector(self) -> Detector:
        users, groups = (
            {each.name for each in self.subjects if each.kind == kind} for kind in ("User", "Group")
        )

        def detect(facts: Facts) -> Reading:
            user, its_groups = facts.request.user_id, facts.request.user_groups or ()
            return UNKNOWN if user is None else reading_of(user in users or not groups.isdisjoint(its_groups))

        return detect


class InputModality(Signal):
    modality: Literal["text", "image", "audio", "video"]
    """The signal matches if the request holds this kind of input."""

    def detector(self) -> Detector:
        wanted = "vision" if self.modality == "image" else self.modality

        def detect(facts: Facts) -> Reading:
            request = facts.request
            has_text = request.prompt or any(text for m in request.messages or () for _, text in parts(m))
            found = bool(has_text) if wanted == "text" else wanted in needed_capabilities(request)
            return reading_of(found) if found or facts.text is not None else UNKNOWN

        return detect
