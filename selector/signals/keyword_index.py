"""Finds all of a recipe's literal keywords in one scan of the text."""

from collections import defaultdict
from typing import Any

import re2

from selector.schema.patterns import whole_word
from selector.signals.facts import Facts

_MAX_MEMORY_BYTES = 64 * 2**20  # RE2 takes it only as prompts need it


class KeywordIndex:
    """`add` every keyword, then `compile` once."""

    def __init__(self) -> None:
        # By case sensitivity and keyword: each signal that lists it, with its position in that list.
        self._users: dict[bool, dict[str, list[tuple[str, int]]]] = defaultdict(dict)
        self._sets: list[tuple[Any, list[list[tuple[str, int]]]]] = []

    def add(self, key: str, keywords: list[str], case_sensitive: bool) -> None:
        for position, keyword in enumerate(keywords):
            self._users[case_sensitive].setdefault(keyword, []).append((key, position))

    def compile(self) -> None:
        """Raises ValueError if the keywords are too many."""
        for case_sensitive, users in self._users.items():
            options = re2.Options()
            options.case_sensitive, options.log_errors = case_sensitive, False
            options.max_mem = _MAX_MEMORY_BYTES
            patterns = re2.Set.SearchSet(options)
            try:
                for keyword in users:
                    patterns.Add(whole_word(keyword).encode())
                patterns.Compile()
            except re2.error:
                raise ValueError("has more keywords, or longer ones, than can be searched for") from None
            self._sets.append((patterns, list(users.values())))

    def found(self, facts: Facts) -> dict[str, set[int]]:
        """By `keyword:name`, the positions of the signal's keywords that the text holds. Absent if it holds none."""
        found: dict[str, set[int]] | None = facts.memo.get("keywords")
        if found is None:
            found = facts.memo["keywords"] = {}
            for patterns, users in self._sets:
                for number in patterns.Match(facts.text or "") or ():
                    for key, position in users[number]:
                        found.setdefault(key, set()).add(position)
        return found
