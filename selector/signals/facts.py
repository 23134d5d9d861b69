"""One request as the signals see it. Nothing is worked out until a rule asks, and then only once."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from selector.model.content import request_text, whole_text
from selector.model.events import Request
from selector.model.prompt_size import likely_input_tokens
from selector.signals.budget import SURE_BYTES, Budget

# Edit distances and n-grams cost far more than a pattern does, so they see only the start of a long text.
MAX_WORDS = 4000
_MAX_WORD_CHARACTERS = 16 * MAX_WORDS
# A longer text goes to a job even for a signal that needs no model, so that no request holds the worker's loop.
MAX_QUICK_CHARACTERS = 16_384
_MAX_TYPES = 64
_TYPE_NAME = re.compile(r"[A-Za-z_]{1,40}")
CJK = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"[{CJK}]|[^\W{CJK}]+")
_WORD_BYTE_AS_W = bytes(ord("w" if _WORD.match(chr(code)) else " ") for code in range(256))

# The key under `signals`, where it is not the type that rules use.
TYPE_BY_LIST = {
    "keywords": "keyword",
    "events": "event",
    "role_bindings": "authz",
    "embeddings": "embedding",
    "domains": "domain",
    "user_feedbacks": "user_feedback",
    "reasks": "reask",
    "preferences": "preference",
    "classifiers": "classifier",
}


class Reading(NamedTuple):
    matched: bool
    confidence: float
    value: float | None = None
    known: bool = True
    types: tuple[str, ...] = ()  # of the personal data that was found

    def report(self) -> bool | dict[str, Any]:
        """In the form that a request's `signals` takes."""
        if self.value is None and self.confidence == self.matched and not self.types:
            return self.matched
        report: dict[str, Any] = {"matched": self.matched, "confidence": self.confidence}
        if self.value is not None:
            report["value"] = self.value
        return report | {"types": list(self.types)} if self.types else report


YES, NO, UNKNOWN = Reading(True, 1.0), Reading(False, 0.0), Reading(False, 0.0, known=False)
Detector = Callable[["Facts"], Reading]


class Ask(NamedTuple):
    """Every rule of these types is to be computed for one request."""

    request: Request
    kinds: frozenset[str]
    is_whole: bool = False  # for a guard, which reads every turn, tool call and tool result


class Learner(Protocol):
    """Computes one recipe's learned signals."""

    computable: frozenset[str]
    quick_kinds: frozenset[str]

    def compute(self, asks: Sequence[Ask]) -> list[dict[str, Reading]]: ...


def _types_in(fields: Mapping[str, Any]) -> tuple[str, ...]:
    """Only what has the look of a type's name, since it goes into the decision."""
    types = fields.get("types")
    listed = types[:_MAX_TYPES] if isinstance(types, list) else []
    return tuple(each for each in listed if isinstance(each, str) and _TYPE_NAME.fullmatch(each))


def reading_of(matched: bool, value: float | None = None) -> Reading:
    return (YES if matched else NO) if value is None else Reading(matched, float(matched), value)


def undecided(matched: bool, value: float) -> Reading:
    """For a text that was read only in part. A rule without `on_unknown` goes by what that part showed."""
    return Reading(matched, float(matched), value if matched or value else None, known=False)


def count_words(text: str) -> int:
    """In a long text that is not ASCII it is an estimate, from the start of the text."""
    if text.isascii():
        return (b" " + text.encode().translate(_WORD_BYTE_AS_W)).count(b" w")
    start = text[:_MAX_WORD_CHARACTERS]
    return len(words_of(start)) * len(text) // len(start)


def words_of(text: str) -> list[str]:
    return _WORD.findall(text)


class Facts:
    """Owns what has been worked out about one request. Each signal is read at most once."""

    def __init__(
        self,
        request: Request,
        thresholds: Mapping[str, float],
        learned: Learner | None = None,
        found: Mapping[str, Any] | None = None,
        is_whole: bool = False,
    ) -> None:
        """`found` holds the learned signals that a job has computed. With `is_whole` they are read as for a guard."""
        self.request = request
        self.text = request_text(request)
        self._learned, self._found, self.is_whole = learned, found, is_whole
        self.readings: dict[str, Reading] = {}
        self.memo: dict[str, Any] = {}
        self.budget = Budget()
        # Misses that a recording without the request's content could not work out again.
        self.always_listed: set[str] = set()
        self._thresholds = thresholds
        self._given: dict[str, Any] = {}
        # Types given as a list of the names that matched: all their other names did not.
        self._complete: set[str] = set()
        if signals := request.signals:
            self._take_given(signals)

    def _take_given(self, signals: Mapping[str, Any]) -> None:
        for key, result in signals.items():
            kind, colon, name = key.partition(":")
            kind = TYPE_BY_LIST.get(kind, kind)
            if colon:
                self._given[f"{kind}:{name}"] = result
            elif isinstance(result, dict):
                self._given |= {f"{kind}:{name}": each for name, each in result.items()}
            elif result is not None:
                self._complete.add(kind)
                self._given |= {
                    f"{kind}:{name}": True for name in (result if isinstance(result, list) else [result])
                }

    def given(self, key: str) -> Reading | None:
        """What the caller said of `type:name`, if anything."""
        result = self._given.get(key)
        if result is None:
            return NO if key.partition(":")[0] in self._complete else None
        return self._parsed(key, result)

    def _parsed(self, key: str, result: Any) -> Reading:
        if isinstance(result, bool):
            return reading_of(result)
        fields = result if isinstance(result, dict) else {"confidence": result}
        score = next(
            (fields[name] for name in ("confidence", "score", "value") if fields.get(name) is not None), None
        )
        if (matched := fields.get("matched")) is None:
            matched = score is not None and score > 0 and score >= self._thresholds.get(key, 0.0)
        confidence = float(matched) if score is None else min(1.0, max(0.0, score))
        return Reading(matched, confidence, fields.get("value", score), True, _types_in(fields))

    def computed(self, key: str) -> Reading:
        """A learned signal, from a job. One that needs no model is worked out here if the text is short."""
        if self._found and (result := self._found.get(key)) is not None:
            reading = self._parsed(key, result)
            return reading._replace(value=result.get("value")) if isinstance(result, dict) else reading
        kind, learned = key.partition(":")[0], self._learned
        if learned is None or kind not in learned.quick_kinds or not self._is_short:
            return UNKNOWN
        if (memo_key := f"learned {kind}") not in self.memo:
            self.memo[memo_key] = learned.compute([Ask(self.request, frozenset([kind]), self.is_whole)])[0]
        quick: dict[str, Reading] = self.memo[memo_key]
        return quick.get(key, UNKNOWN)

    def pending(self, keys: Iterable[str]) -> set[str]:
        """The types of those of these signals that were read, are unknown, and that a job could compute."""
        if self._learned is None or self._found is not None or self.text is None:
            return set()
        unknown = (key for key in keys if not self.readings.get(key, NO).known)
        return {key.partition(":")[0] for key in unknown if key in self._learned.computable}

    @cached_property
    def _is_short(self) -> bool:
        text = self.text if self.is_whole else whole_text(self.request)
        return text is not None and len(text) <= MAX_QUICK_CHARACTERS

    def given_keys(self) -> Iterable[str]:
        return self._given

    def is_given_whole(self, kind: str) -> bool:
        """Whether the caller listed all the signals of this type that matched."""
        return kind in self._complete

    def bytes_to_scan(self, steps_per_byte: int) -> int:
        """How much of `data` a pattern may read. Asking spends it."""
        return self.budget.grant(len(self.data), steps_per_byte, SURE_BYTES)

    def read(self, key: str, detect: Detector) -> Reading:
        if (reading := self.readings.get(key)) is None:
            reading = (self.given(key) if key in self._given else None) or detect(self)
            self.readings[key] = reading = reading if reading.known else self.given(key) or reading
        return reading

    @cached_property
    def data(self) -> bytes:
        return (self.text or "").encode()

    @cached_property
    def folded_text(self) -> str:
        return (self.text or "").lower()

    @cached_property
    def _first_words(self) -> list[str]:
        return words_of((self.text or "")[:_MAX_WORD_CHARACTERS])

    @cached_property
    def words(self) -> list[str]:
        return self._first_words[:MAX_WORDS]

    @cached_property
    def has_all_words(self) -> bool:
        return len(self.text or "") <= _MAX_WORD_CHARACTERS and len(self._first_words) <= MAX_WORDS

    @cached_property
    def folded_words(self) -> list[str]:
        return [word.lower() for word in self.words]

    @cached_property
    def word_count(self) -> int:
        return count_words(self.text or "")

    def tokens(self) -> int | None:
        request = self.request
        if request.input_estimate is None and (self.text is None or request.input_tokens is not None):
            return request.input_tokens
        return self._estimated_tokens

    @cached_property
    def _estimated_tokens(self) -> int:
        return likely_input_tokens(self.request)
