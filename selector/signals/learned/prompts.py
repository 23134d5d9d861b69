"""Which texts of a request a scorer reads."""

from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from selector.model.content import all_texts, parts, request_text, roles_of
from selector.signals.facts import Ask
from selector.signals.learned.scorer import Model, Scorer

SUMMARY_CHARACTERS = 2048
MAX_WINDOWS = 256
_LEAST_APART_CHARACTERS = 16  # shorter texts, such as the names in a tool's schema, are read together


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


def _windows_of_each(model: Model, texts: Sequence[str]) -> Plan:
    """A model reads each turn apart, or harmless neighbours would dilute it. Too many turns are read as one text."""
    whole = "\n".join(texts)
    if not model.is_quick and len(whole) <= model.max_characters:
        apart = [text for text in texts if len(text) >= _LEAST_APART_CHARACTERS]
        rest = "\n".join(text for text in texts if len(text) < _LEAST_APART_CHARACTERS)
        if len(apart) < MAX_WINDOWS:
            windows = [window for text in (*apart, rest) if text for window in model.windows(text)]
            if 0 < len(windows) <= MAX_WINDOWS:
                return Plan(windows)
    return _windows(model, whole)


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
            model = scorer.model
            self._windows[key] = _windows_of_each(model, self._texts) if is_whole else _windows(model, text)
        return self._windows[key]

    @cached_property
    def _text(self) -> str | None:
        return request_text(self._request)

    @cached_property
    def _texts(self) -> list[str]:
        return all_texts(self._request)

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
