"""A simulated server's key-value memory, which running calls and cached prefixes share."""

from collections import OrderedDict
from collections.abc import Hashable
from math import inf

from selector.analysis.simulation.servers import Prefixes


class BlockCache:
    """A block is pinned while a call uses it. It is then idle, and the one idle for longest is evicted first."""

    def __init__(self, capacity_tokens: int, lifetime_s: float | None = None) -> None:
        self.capacity_tokens = capacity_tokens
        self.pinned_tokens = 0
        self._lifetime_s = lifetime_s or inf
        self._pinned: dict[Hashable, tuple[int, int]] = {}  # its tokens, and how many calls use it
        self._idle: OrderedDict[Hashable, tuple[int, float]] = OrderedDict()  # its tokens, and since when
        self._idle_tokens = 0

    def cached_tokens(self, prefixes: Prefixes, now_s: float) -> int:
        """The length of the longest prefix whose blocks are all here."""
        length, oldest_s = 0, now_s - self._lifetime_s
        for block in prefixes:
            if block not in self._pinned and (block not in self._idle or self._idle[block][1] < oldest_s):
                break
            length = block[0]
        return length

    def tokens_short(self, prefixes: Prefixes, total_tokens: int) -> int:
        """How much running calls must free before a call of this size fits."""
        shared = 0
        for block in prefixes:
            if block not in self._pinned:
                break
            shared = block[0]
        return max(0, self.pinned_tokens + total_tokens - shared - self.capacity_tokens)

    def pin(self, prefixes: Prefixes, total_tokens: int) -> None:
        """For a call that fits. What it needs beyond its last block, such as room for its answer, is its own."""
        start = 0
        for block in prefixes:
            tokens, users = self._pinned.get(block) or (block[0] - start, 0)
            self._pinned[block] = tokens, users + 1
            if not users:
                self.pinned_tokens += tokens
                self._idle_tokens -= self._idle.pop(block, (0, 0.0))[0]
            start = block[0]
        self.pinned_tokens += total_tokens - start
        while self._idle and self.pinned_tokens + self._idle_tokens > self.capacity_tokens:
            self._idle_tokens -= self._idle.popitem(last=False)[1][0]

    def release(self, prefixes: Prefixes, total_tokens: int, computed_tokens: int, now_s: float) -> None:
        """The tail goes idle first, so it is evicted first. Blocks that were never computed are not kept."""
        own_tokens = total_tokens - (prefixes[-1][0] if prefixes else 0)
        self._unpin(object(), own_tokens, computed_tokens >= total_tokens, now_s)
        for block in reversed(prefixes):
            tokens, users = self._pinned.pop(block)
            if users > 1:
                self._pinned[block] = tokens, users - 1
            else:
                self._unpin(block, tokens, block[0] <= computed_tokens, now_s)

    def _unpin(self, block: Hashable, tokens: int, is_kept: bool, now_s: float) -> None:
        self.pinned_tokens -= tokens
        if is_kept and tokens:
            self._idle[block] = tokens, now_s
            self._idle_tokens += tokens
