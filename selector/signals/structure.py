"""The `structure` and `event` signals, which read the shape and the vocabulary of the text."""

from collections.abc import Callable
from itertools import islice
from typing import Literal

from pydantic import Field

from selector.model.events import MAX_EVENT_BYTES
from selector.schema.patterns import any_word, pattern
from selector.schema.section import Section
from selector.signals.base import Bounds, Signal, Word
from selector.signals.budget import PLAIN_STEPS_PER_BYTE, SURE_BYTES, steps_per_byte
from selector.signals.facts import NO, UNKNOWN, Detector, Facts, Reading, count_words, reading_of, undecided

# Each match can cost a scan of the rest of the text, so counting stops here, or just past the predicate.
_MAX_COUNTED = 256
_STEPS_PER_MATCH = 4000
_URGENCY = (
    "urgent",
    "urgently",
    "immediate",
    "immediately",
    "asap",
    "deadline",
    "time-sensitive",
    "right now",
)


class TextSource(Section):
    type: Literal["regex", "keyword_set", "sequence", "text_bytes"]
    """This says whether to look for a pattern, for keywords or for keywords in order, or to measure the
    text's length in bytes."""
    pattern: Word | None = None
    """For `regex`, this is the RE2 pattern."""
    keywords: list[Word] = Field(default_factory=list)
    """For `keyword_set`, these are the words to look for."""
    sequences: list[list[Word]] = Field(default_factory=list)
    """For `sequence`, these are lists of words. A list is found if its words appear in that order."""
    case_sensitive: bool = False
    """This says whether capital letters matter."""


class TextFeature(Section):
    type: Literal["exists", "count", "density", "sequence"]
    """This says whether the value says that the source is found (`exists`, `sequence`), how often (`count`),
    or how often for each word of the text (`density`)."""
    source: TextSource
    """This says what is looked for."""


class Structure(Signal):
    feature: TextFeature
    """This says what is measured in the last user message."""
    predicate: Bounds | None = None
    """These are the bounds that the value must lie within. Without them, any value above 0 matches."""

    def detector(self) -> Detector:
        measure, predicate = self._measure(), self.predicate

        def detect(facts: Facts) -> Reading:
            if facts.text is None:
                return UNKNOWN
            value, is_sure = measure(facts)
            matched = predicate.hold(value) if predicate else value > 0
            return reading_of(matched, value) if is_sure else undecided(matched, value)

        return detect

    def _measure(self) -> Callable[[Facts], tuple[float, bool]]:
        """It gives the value, and whether enough of the text was read to be sure of it."""
        kind, source = self.feature.type, self.feature.source
        if source.type == "text_bytes":
            return lambda facts: (min(len(facts.data), 1) if kind == "exists" else len(facts.data), True)
        needed = {"regex": "pattern", "keyword_set": "keywords", "sequence": "sequences"}[source.type]
        if not getattr(source, needed):
            raise ValueError(f"a source of type {source.type} needs {needed}")
        if source.type == "sequence":
            return lambda facts: _any_in_order(source, facts)
        is_counted = kind in ("count", "density")
        if source.type == "regex":
            compiled = pattern(source.pattern or "", source.case_sensitive)
            cost = steps_per_byte(source.pattern or "", is_counted)
        else:
            compiled, cost = any_word(source.keywords, source.case_sensitive), PLAIN_STEPS_PER_BYTE
        limits = self.predicate.limits() if self.predicate else ()
        most = int(min(max([_MAX_COUNTED, *limits]), MAX_EVENT_BYTES)) + 1 if is_counted else 1

        def measure(facts: Facts) -> tuple[float, bool]:
            end = facts.bytes_to_scan(cost)
            affordable = min(most, max(_MAX_COUNTED + 1, facts.budget.steps_left // _STEPS_PER_MATCH))
            found = list(islice(compiled.finditer(facts.data, 0, end), affordable))
            facts.budget.steps_left -= len(found) * _STEPS_PER_MATCH
            was_stopped = len(found) == affordable
            is_sure = len(found) == most or (end == len(facts.data) and not was_stopped)
            if kind != "density" or not found:
                return len(found), is_sure
            if is_sure and not was_stopped:
                return len(found) / max(1, facts.word_count), True
            read = facts.data[: found[-1].end() if was_stopped else end].decode(errors="ignore")
            return len(found) / max(1, count_words(read)), is_sure

        return measure


def _any_in_order(source: TextSource, facts: Facts) -> tuple[float, bool]:
    text = (facts.text or "") if source.case_sensitive else facts.folded_text
    end = facts.budget.grant(len(text), PLAIN_STEPS_PER_BYTE * len(source.sequences), SURE_BYTES)
    start = text[:end]
    is_found = any(_in_order(markers, start, source.case_sensitive) for markers in source.sequences)
    return float(is_found), is_found or end == len(text)


def _in_order(markers: list[str], text: str, case_sensitive: bool) -> bool:
    position = 0
    for marker in markers:
        if (position := text.find(marker if case_sensitive else marker.lower(), position)) < 0:
            return False
        position += len(marker)
    return bool(markers)


class EventSignal(Signal):
    event_types: list[Word] = Field(default_factory=list)
    """These are words that name kinds of event. The signal matches if the text holds a word from any of its
    lists."""
    severities: list[Word] = Field(default_factory=list)
    """These are words that name severities, such as `critical`."""
    action_codes: list[Word] = Field(default_factory=list)
    """These are words that name actions or error codes."""
    temporal: bool = False
    """With `true`, words of urgency such as "urgent" and "immediate" match too."""

    def detector(self) -> Detector:
        lists = (self.event_types, self.severities, self.action_codes, _URGENCY if self.temporal else ())
        if not (groups := [any_word(words) for words in lists if words]):
            raise ValueError("needs event_types, severities, action_codes or temporal")

        def detect(facts: Facts) -> Reading:
            if facts.text is None:
                return UNKNOWN
            end = facts.bytes_to_scan(PLAIN_STEPS_PER_BYTE * len(groups))
            if hits := sum(bool(group.search(facts.data, 0, end)) for group in groups):
                return Reading(True, 0.5 + 0.5 * hits / len(groups))
            return NO if end == len(facts.data) else UNKNOWN

        return detect
