"""The worker's recent decisions, searched and put into words for the page."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import orjson

from selector.analysis.explanation import describe
from streams.worker.counters import Counters

MAX_ROWS = 30
_SEARCHED = ("request_id", "model", "deployment", "route", "tenant", "status", "reason")


def recent_rows(counters: Counters, after: int, search: str, only: str) -> list[dict[str, Any]]:
    """The newest matches, first. A decision's number is its place among all that this process has made."""
    return [
        {key: decision.get(key) for key in (*_SEARCHED, "time", "degraded")}
        | {"number": number}
        | describe(decision)._asdict()
        for number, decision in islice(_matches(counters, after, search, only), MAX_ROWS)
    ]


def _matches(
    counters: Counters, after: int, search: str, only: str
) -> Iterator[tuple[int, Mapping[str, Any]]]:
    words = search.casefold().split()
    numbers = range(counters.decisions.total(), after, -1)
    for number, decision in zip(numbers, map(orjson.loads, reversed(counters.recent)), strict=False):
        if only == "refused" and decision["status"] in ("selected", "running"):
            continue
        if only == "degraded" and not decision["degraded"]:
            continue
        text = " ".join(str(decision.get(key) or "") for key in _SEARCHED).casefold()
        if all(word in text for word in words):
            yield number, decision
