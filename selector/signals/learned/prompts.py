"""Which texts of a request a scorer reads."""

from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from selector.model.content import parts, request_text, roles_of, whole_text
from selector.signals.facts import Ask
from selector.signals.learned.scorer import Model, Scorer

SUMMARY_CHARACTERS = 2048
MAX_WINDOWS = 256


class Plan(NamedTuple):
    """With no texts, a complete plan means that every signal misses."""

    texts: Sequence[str]
    is_complete: bool = True
    earlier: Sequence[str] = ()


def summary(text: str) -> str:
    if len(text) <= SUMMARY_CHARACTERS:
        return text
    third = SUMMARY_CHARACTERS // 3
    middle = (len(text) - third) // 2
    return "\n...\n".join((text[:third], text[middle : middle + third], text[-third:]))


def _windows(model: Model, text: str) -> Plan:
    """Of a text that is too long, both ends are read: the instructions and the newest turn."""
    half = model.max_characters // 2
    ends = [text] if len(text) <= model.max_characters else [text[:half], text[-half:]]
    windows = [window for end in ends for window in model.windows(end)] or [text]
    if len(windows) > MAX_WINDOWS:
        return Plan(windows[: MAX_WINDOWS // 2] + windows[-MAX_WINDOWS // 2 :], is_complete=False)
    return Plan(windows, is_complete=len(ends) == 1)


class Prompt:
    """Owns the texts of one request, each cut into windows at most once for a model."""

    def __init__(self, ask: Ask) -> None:
        self._request, self.is_whole = ask.request, ask.is_whole
        self._windows: dict[tuple[Model, bool], Plan] = {}

    def plan(self, scorer: Scorer) -> Plan:
        if (text := self._text) is None:
            return Plan((), is_complete=False)
        if scorer.scope == "turns":
            turns = [summary(turn) for turn in self._user_turns(scorer.turns + 1)]
            return Plan(turns[:1], earlier=turns[1:]) if turns[1:] else Plan(())
        if scorer.scope == "reply":
            return Plan([summary(text)] if self._follows_an_answer() else ())
        is_whole = self.is_whole or scorer.scope == "history"
        if scorer.scope == "summary" and not is_whole:
            return Plan([summary(text)])
        if (key := (scorer.model, is_whole)) not in self._windows:
            self._windows[key] = _windows(scorer.model, self._whole if is_whole else text)
        return self._windows[key]

    @cached_property
    def _text(self) -> str | None:
        return request_text(self._request)

    @cached_property
    def _whole(self) -> str:
        return whole_text(self._request) or ""

    def _user_turns(self, count: int) -> list[str]:
        """Newest first. Some formats send a tool's result as a user message, and that is no turn."""
        turns = (
            "\n".join(text for kind, text in parts(message) if kind == "text")
            for message in reversed(self._request.messages or ())
            if "user" in roles_of([message])
        )
        return list(islice(filter(str.strip, turns), count))

    def _follows_an_answer(self) -> bool:
        roles = roles_of(self._request.messages or [])
        return "assistant" in roles and "user" in roles[roles.index("assistant") :]
