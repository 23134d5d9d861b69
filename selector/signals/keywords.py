"""The `keyword` signal. `bm25` and `ngram` are our own definitions."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from math import log
from typing import Annotated, Literal, cast

from pydantic import Field
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from selector.schema.patterns import pattern
from selector.schema.section import NonNegative
from selector.signals.base import Signal, Word
from selector.signals.budget import PLAIN_STEPS_PER_BYTE, SURE_WORDS, steps_per_byte
from selector.signals.facts import CJK, UNKNOWN, Detector, Facts, Reading, reading_of, undecided, words_of
from selector.signals.keyword_index import KeywordIndex
from selector.signals.ngrams import NgramMatcher

_K1, _B = 1.2, 0.75
_STOP_WORDS = frozenset(
    words_of("a an and are as at be by do for how i in is it me my of on or that the this to with you")
)
_HAS_CJK = re.compile(f"[{CJK}]")
_STEPS_PER_DISTANCE = 40
# Gives the positions of the keywords that it found, and whether it read the whole text.
Search = Callable[[Facts], tuple[set[int], bool]]


class Keyword(Signal):
    operator: Literal["AND", "OR", "NOR"] = "OR"
    """`OR` matches if any keyword is found, `AND` if all are, and `NOR` if none is."""
    keywords: list[Word] = Field(min_length=1)
    """These are the words or phrases to look for in the last user message."""
    case_sensitive: bool = False
    """This says whether capital letters matter."""
    method: Literal["regex", "bm25", "ngram", "fuzzy"] | None = None
    """Without this key, keywords are matched as whole words. `regex` reads them as RE2 patterns, `fuzzy` and
    `ngram` allow misspellings, and `bm25` scores the words that a phrase shares with the text."""
    fuzzy_match: bool = False
    """`true` is another way to write `method: fuzzy`."""
    fuzzy_threshold: Annotated[int, Field(ge=0, le=100)] = 2
    """For `fuzzy`, this is the most single-character edits by which a word may differ from a keyword. 0 means
    the default."""
    bm25_threshold: NonNegative = 0.1
    """For `bm25`, this is the score at which a keyword counts as found. 0 means the default."""
    ngram_threshold: NonNegative = 0.4
    """For `ngram`, this is the similarity at which a keyword counts as found. 0 means the default."""
    ngram_arity: Annotated[int, Field(ge=1, le=10)] = 3
    """For `ngram`, this is the length in characters of the pieces that are compared."""

    @property
    def needs_literal(self) -> bool:
        """Whether it is sure to miss a text that holds none of its keywords as they are written."""
        return self.method is None and not self.fuzzy_match and self.operator != "NOR"

    def indexed_detector(self, index: KeywordIndex) -> Detector:
        """Raises ValueError for an entry that cannot work."""
        key, count, operator = f"keyword:{self.name}", len(self.keywords), self.operator
        if self.method != "regex":
            index.add(key, self.keywords, self.case_sensitive)
        searches = [self._regex_search()] if self.method == "regex" else []
        if loose := self._loose_search():
            searches.append(loose)

        def detect(facts: Facts) -> Reading:
            if facts.text is None:
                return UNKNOWN
            found, is_whole = index.found(facts).get(key, set()), True
            for search in searches:
                more, saw_all = search(facts)
                found, is_whole = found | more, is_whole and saw_all
            hits = len(found)
            matched = hits == count if operator == "AND" else (hits > 0) == (operator == "OR")
            if is_whole or (matched if operator == "AND" else hits):
                return reading_of(matched, hits or None)
            return undecided(matched, hits)

        return detect

    def _regex_search(self) -> Search:
        each = [pattern(source, self.case_sensitive) for source in self.keywords]
        costs = [steps_per_byte(source) for source in self.keywords]
        # Most prompts match none of the patterns, and one scan can say so.
        any_of = pattern("|".join(f"(?:{source})" for source in self.keywords), self.case_sensitive)
        any_cost = max(PLAIN_STEPS_PER_BYTE, sum(cost for cost in costs if cost > PLAIN_STEPS_PER_BYTE))

        def search(facts: Facts) -> tuple[set[int], bool]:
            data, found = facts.data, set[int]()
            if len(each) > 1:
                end = facts.bytes_to_scan(any_cost)
                if not any_of.search(data, 0, end) and end == len(data):
                    return found, True
            is_whole = True
            for position, compiled in enumerate(each):
                end = facts.bytes_to_scan(costs[position])
                if compiled.search(data, 0, end):
                    found.add(position)
                elif end < len(data):
                    is_whole = False
            return found, is_whole

        return search

    def _loose_search(self) -> Search | None:
        # Each CJK character is a word, so nearly anything would be close to such a keyword.
        keywords = {
            position: keyword if self.case_sensitive else keyword.lower()
            for position, keyword in enumerate(self.keywords)
            if not _HAS_CJK.search(keyword)
        }
        if not keywords:
            return None
        if self.method == "bm25":
            return self._bm25_search(keywords)
        if self.method == "ngram":
            return self._ngram_search(keywords)
        return self._fuzzy_search(keywords) if self.fuzzy_match or self.method == "fuzzy" else None

    def _words(self, facts: Facts) -> Sequence[str]:
        return facts.words if self.case_sensitive else facts.folded_words

    def _bm25_search(self, keywords: dict[int, str]) -> Search:
        weights = {position: bm25_weights(keyword, self.keywords) for position, keyword in keywords.items()}
        least = self.bm25_threshold or 0.1

        def search(facts: Facts) -> tuple[set[int], bool]:
            terms = _terms_in(facts)
            return {
                position
                for position, by_term in weights.items()
                if sum(weight for term, weight in by_term.items() if term in terms) >= least
            }, facts.has_all_words

        return search

    def _ngram_search(self, keywords: dict[int, str]) -> Search:
        matcher = NgramMatcher(keywords, self.ngram_arity, self.ngram_threshold or 0.4)

        def search(facts: Facts) -> tuple[set[int], bool]:
            found, is_whole = matcher.close(self._words(facts), facts)
            return found, is_whole and facts.has_all_words

        return search

    def _fuzzy_search(self, keywords: dict[int, str]) -> Search:
        edits, memo_key = self.fuzzy_threshold or 2, f"distinct/{self.case_sensitive}"

        def search(facts: Facts) -> tuple[set[int], bool]:
            if memo_key not in facts.memo:
                facts.memo[memo_key] = list(dict.fromkeys(self._words(facts)))
            distinct = facts.memo[memo_key]
            words = distinct[
                : facts.budget.grant(len(distinct), _STEPS_PER_DISTANCE * len(keywords), SURE_WORDS)
            ]
            return {
                position
                for position, keyword in keywords.items()
                if process.extractOne(keyword, words, scorer=Levenshtein.distance, score_cutoff=edits)
            }, len(words) == len(distinct) and facts.has_all_words

        return search


def _terms(words: Sequence[str]) -> list[str]:
    return [word.removesuffix("s") or word for word in map(str.lower, words) if word not in _STOP_WORDS]


def _terms_in(facts: Facts) -> set[str]:
    if "terms" not in facts.memo:
        facts.memo["terms"] = set(_terms(facts.words))
    return cast(set[str], facts.memo["terms"])


def bm25_weights(keyword: str, keywords: Sequence[str]) -> dict[str, float]:
    """What each term adds to the keyword's score, with the keywords as documents and the prompt as the query."""
    documents, own = [_terms(words_of(each)) for each in keywords], _terms(words_of(keyword))
    mean_length = sum(map(len, documents)) / len(documents)
    weights = {}
    for term, count in Counter(own).items():
        holders = sum(term in document for document in documents)
        rarity = log(1 + (len(documents) - holders + 0.5) / (holders + 0.5))
        weights[term] = rarity * count * (_K1 + 1) / (count + _K1 * (1 - _B + _B * len(own) / mean_length))
    return weights
