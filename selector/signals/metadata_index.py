"""Finds the metadata signals that a request matches, by looking up its values."""

from selector.signals.envelope import Metadata, metadata_text
from selector.signals.facts import Facts


class MetadataIndex:
    def __init__(self) -> None:
        self._signals: dict[str, dict[str, list[str]]] = {}  # by key and value

    def add(self, entry: Metadata) -> None:
        for value in entry.listed_values:
            self._signals.setdefault(entry.key, {}).setdefault(value, []).append(f"metadata:{entry.name}")

    def found(self, facts: Facts) -> list[str]:
        found: list[str] = []
        for key, value in (facts.request.metadata or {}).items():
            if by_value := self._signals.get(key):
                found += by_value.get(metadata_text(value), ())
        return found
