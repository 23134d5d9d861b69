"""Calls in flight, and the ids of those that have ended.

Every entry names the partition it belongs to, so that it can move with it. Entries are
immutable and kept in the order of their time, so the oldest is always first.
"""

from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

from selector.policy import Target

MAX_OPEN = 250_000
MAX_FINISHED = 100_000


class Lease(NamedTuple):
    target: Target
    partition: int
    opened_s: float
    answered: bool  # by a decision of ours, as opposed to opened by a `started` event
    input_tokens: int = 0
    output_tokens: int = 0
    affinity_key: str | None = None
    session_key: str | None = None
    asked_s: float | None = None  # for a fallback, when its request was routed


class Finished(NamedTuple):
    target: Target | None
    partition: int
    closed_s: float
    answered: bool
    reported: bool  # its completion has been counted
    failed: Lease | None = None  # kept for the fallback that may follow


def lease_key(request_id: str, attempt: int | None = 0) -> str:
    return f"{attempt}:{request_id}" if attempt else "0:" + request_id


class LeaseTable:
    """A key is open or finished, never both. `count` hears of every change, so counts stay exact."""

    def __init__(self, lease_s: float, count: Callable[[Target, int], None]) -> None:
        self.lease_s = lease_s
        self.open: OrderedDict[str, Lease] = OrderedDict()
        self.finished: OrderedDict[str, Finished] = OrderedDict()
        self.expired = 0
        self.evicted = 0
        self._count = count

    def was_answered(self, key: str) -> bool:
        entry = self.open.get(key) or self.finished.get(key)
        return entry is not None and entry.answered

    def take(self, key: str, lease: Lease) -> bool:
        """Open a lease, unless its call has already ended. An open one moves to the new target."""
        if (ended := self.finished.get(key)) is not None:
            self.finished[key] = ended._replace(answered=ended.answered or lease.answered)
            return False
        if (earlier := self.open.pop(key, None)) is not None:
            self._count(earlier.target, -1)
            lease = lease._replace(answered=earlier.answered or lease.answered)
        self.open[key] = lease
        self._count(lease.target, 1)
        if len(self.open) > MAX_OPEN:
            self.evicted += 1
            self.release(next(iter(self.open)), lease.opened_s)
        return True

    def release(self, key: str, now_s: float, reported: bool = False, failed: bool = False) -> Lease | None:
        """Close a lease if it is open. Unless `reported`, its completion still counts later."""
        lease = self.open.pop(key, None)
        if lease is not None:
            self._count(lease.target, -1)
            self.remember(
                key,
                Finished(
                    lease.target, lease.partition, now_s, lease.answered, reported, lease if failed else None
                ),
            )
        return lease

    def mark_answered(self, key: str, partition: int, now_s: float) -> None:
        """For an answer that takes no lease: a refusal, a fixed response or a job."""
        if (lease := self.open.get(key)) is not None:
            self.open[key] = lease._replace(answered=True)
        else:
            entry = self.finished.get(key) or Finished(None, partition, now_s, True, False)
            self.remember(key, entry._replace(answered=True))

    def remember(self, key: str, entry: Finished) -> None:
        self.finished[key] = entry
        if len(self.finished) > MAX_FINISHED:
            self.finished.popitem(last=False)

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
            self.release(key, lease.opened_s + lease_s)
        while self.finished:
            forget_s = next(iter(self.finished.values())).closed_s + lease_s
            if forget_s > now_s:
                return min(due_s, forget_s)
            self.finished.popitem(last=False)
        return due_s

    def keep(self, partitions: set[int]) -> None:
        """Drop everything that belongs to any other partition."""
        for key in [key for key, lease in self.open.items() if lease.partition not in partitions]:
            self._count(self.open.pop(key).target, -1)
        self.finished = OrderedDict(item for item in self.finished.items() if item[1].partition in partitions)
