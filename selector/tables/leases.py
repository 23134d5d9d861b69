"""Calls in flight, and the ids of those that have ended.

Every entry names the partition it belongs to, so that it can move with it. Entries are
immutable and kept in the order of their time, so the oldest is always first.
"""

from collections import OrderedDict
from collections.abc import Callable
from typing import Literal, NamedTuple

from selector.model.bounded import BoundedDict
from selector.model.specs import Target

MAX_OPEN = 250_000
MAX_FINISHED = 100_000
STORED_LEASE_FIELDS = 9


# Why a lease ended. `reported`: its completion came. `unreported`: it expired or a later attempt began, and its
# completion may still come. `dropped`: no completion is expected for it here, as after a rebalance.
LeaseEnd = Literal["reported", "unreported", "dropped"]


class Lease(NamedTuple):
    """One call in flight. Checkpoints store the fields in this order, up to `asked_s`."""

    target: Target
    partition: int
    opened_s: float
    answered: bool  # by a decision of ours, as opposed to opened by a `started` event
    input_tokens: int = 0
    output_tokens: int = 0
    affinity_key: str | None = None
    session_key: str | None = None
    asked_s: float | None = None  # for a fallback, when its request was routed
    route: str | None = None  # only labels metrics, and is not stored
    cached_tokens: int | None = None  # expected from the prompt's hashes, and not stored


class Finished(NamedTuple):
    """An id that holds no lease any more. Checkpoints store the fields in this order too."""

    target: Target | None
    partition: int
    closed_s: float
    answered: bool
    reported: bool  # its completion has been counted
    failed: Lease | None = None  # kept for the fallback that may follow


def lease_key(request_id: str, attempt: int | None = 0) -> str:
    return f"{attempt}:{request_id}" if attempt else "0:" + request_id


class LeaseTable:
    """Owns the open leases and the finished ids. A key is open or finished, and never both.

    Every lease passes through `on_open` once and through `on_close` once, however it ends, so counts stay exact.
    """

    def __init__(
        self,
        lease_s: float,
        on_open: Callable[[Lease], None],
        on_close: Callable[[str, Lease, LeaseEnd], None],
    ) -> None:
        self.lease_s = lease_s
        self.open: OrderedDict[str, Lease] = OrderedDict()
        self.finished: BoundedDict[str, Finished] = BoundedDict(MAX_FINISHED)
        self.expired = 0
        self.evicted = 0
        self._on_open, self._on_close = on_open, on_close

    def was_answered(self, key: str) -> bool:
        entry = self.open.get(key) or self.finished.get(key)
        return entry is not None and entry.answered

    def take(self, key: str, lease: Lease) -> bool:
        """Open a lease, unless its call has already ended. An open one moves to the new target."""
        if (ended := self.finished.get(key)) is not None:
            self.finished[key] = ended._replace(answered=ended.answered or lease.answered)
            return False
        if key in self.open:
            earlier = self._close(key, "dropped")
            lease = lease._replace(answered=earlier.answered or lease.answered)
        self.open[key] = lease
        self._on_open(lease)
        if len(self.open) > MAX_OPEN:
            self.evicted += 1
            self.release(next(iter(self.open)), lease.opened_s, "unreported")
        return True

    def release(self, key: str, now_s: float, end: LeaseEnd, failed: bool = False) -> Lease | None:
        """Close a lease if it is open, and remember its id. Unless it was reported, a late completion still counts."""
        if key not in self.open:
            return None
        lease = self._close(key, end)
        self.finished.put(
            key,
            Finished(
                lease.target,
                lease.partition,
                now_s,
                lease.answered,
                end == "reported",
                lease if failed else None,
            ),
        )
        return lease

    def _close(self, key: str, end: LeaseEnd) -> Lease:
        """The one place where a lease ends."""
        lease = self.open.pop(key)
        self._on_close(key, lease, end)
        return lease

    def mark_answered(self, key: str, partition: int, now_s: float) -> None:
        """For an answer that takes no lease: a refusal, a fixed response or a job."""
        if (lease := self.open.get(key)) is not None:
            self.open[key] = lease._replace(answered=True)
        else:
            entry = self.finished.get(key) or Finished(None, partition, now_s, True, False)
            self.finished.put(key, entry._replace(answered=True))

    def expire(self, now_s: float) -> float:
        """Release overdue leases and forget old ids. Returns when that is next needed."""
        lease_s = self.lease_s
        due_s = now_s + lease_s
        while self.open:
            key, lease = next(iter(self.open.items()))
            if lease.opened_s + lease_s > now_s:
                due_s = lease.opened_s + lease_s
                break
            self.expired += 1
            # Stamped with its own time, so the result does not depend on how often we look.
            self.release(key, lease.opened_s + lease_s, "unreported")
        while self.finished:
            forget_s = next(iter(self.finished.values())).closed_s + lease_s
            if forget_s > now_s:
                return min(due_s, forget_s)
            self.finished.popitem(last=False)
        return due_s

    def keep(self, partitions: set[int]) -> None:
        """Drop everything that belongs to any other partition."""
        for key in [key for key, lease in self.open.items() if lease.partition not in partitions]:
            self._close(key, "dropped")
        self.finished.replace([item for item in self.finished.items() if item[1].partition in partitions])
