"""The bounded table that most others are built on."""

from collections import OrderedDict
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class BoundedDict(OrderedDict[K, V]):
    """Holds at most `limit` entries, as long as new keys come through `put` or `put_last`. It evicts the oldest."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self.limit = limit

    def put(self, key: K, value: V) -> None:
        """A key that is already there keeps its position."""
        self[key] = value
        if len(self) > self.limit:
            self.popitem(False)

    def put_last(self, key: K, value: V) -> None:
        self.put(key, value)
        self.move_to_end(key)

    def replace(self, items: list[tuple[K, V]]) -> None:
        """Hold these entries alone, or the last of them if there are too many."""
        self.clear()
        self.update(items[-self.limit :])
