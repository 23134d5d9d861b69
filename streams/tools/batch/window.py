"""Bounds the lines that are under way."""

from collections import Counter

_BYTES = 64 * 2**20
# The embedded broker keeps the last 5 MiB of a partition, whether or not they have been read.
_EMBEDDED_REQUEST_BYTES = 1_000_000  # a request passes through a topic more than once
_EMBEDDED_LINES = 250  # a runner holds this many of a partition in memory, and would read further ones again


class Window:
    """Owns the count and the size of the requests on each partition. An empty partition takes any one line."""

    def __init__(self, max_lines: int, is_embedded: bool) -> None:
        self.max_lines, self._is_embedded = max_lines, is_embedded
        self._lines: Counter[int] = Counter()
        self._bytes: Counter[int] = Counter()

    def partition_for(self, size: int, partitions: int) -> int | None:
        """The partition with the fewest lines among those that have room."""
        if self._lines.total() >= self.max_lines or self._bytes.total() + size > _BYTES:
            return None
        with_room = (each for each in range(partitions) if self._has_room(each, size))
        return min(with_room, key=self._lines.__getitem__, default=None)

    def _has_room(self, partition: int, size: int) -> bool:
        if not (self._is_embedded and self._lines[partition]):
            return True
        return (
            self._lines[partition] < _EMBEDDED_LINES
            and self._bytes[partition] + size <= _EMBEDDED_REQUEST_BYTES
        )

    def take(self, partition: int, size: int) -> None:
        self._lines[partition] += 1
        self._bytes[partition] += size

    def release(self, partition: int, size: int) -> None:
        self._lines[partition] -= 1
        self._bytes[partition] -= size
