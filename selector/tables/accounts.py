"""What the whole cluster has used of each limit, and how much more this worker may admit.

An account belongs to a tenant or to a deployment. Its use is kept by partition, so that a partition's part can be
checkpointed, sent to the other workers, and replaced by a newer copy without anything counting twice.

Use is unconfirmed until every other worker has said that it knows of it. A worker's share is the fraction of the
partitions that it owns. It keeps its unconfirmed use within that share of what remains, so all the workers together
stay within the limit however late they hear of each other. With nothing unconfirmed it may admit one call that
fits the limit and not its share. A limit can thus be passed by one call for each other worker, and by no more.
"""

from collections.abc import Iterable, Iterator
from itertools import takewhile
from math import inf
from typing import Any, NamedTuple

from selector.model.money import DAY_S, MAX_NANOS, Period, first_of_month, period_end_s

MAX_ACCOUNTS = 100_000
MINUTE_S = 60.0
# How long to wait when the limit has room and this worker's share has none.
SHARE_WAIT_S = 0.25
_TICKS_PER_S = 4
# A bucket's key is its tick followed by its partition. With no tick, a key stands for the partition as a whole.
_PARTITION_BITS = 20
_PARTITION_MASK = 2**_PARTITION_BITS - 1
_MAX_CHANGES = 200_000

Change = tuple["Account", int]


class UsageRow(NamedTuple):
    """Part of one partition's use of one account. Checkpoints and usage reports store the fields in this order."""

    account: str
    partition: int
    buckets: list[tuple[float, int, int]]  # the time of the newest pick, requests, tokens
    spend: tuple[int, int, int] | None  # a day, its spend in nanos, and that of its month's earlier days
    inflight: int


class Meter:
    """One quantity of an account. This worker's unconfirmed part of `total` is `awaiting` plus `fresh`."""

    __slots__ = ("awaiting", "fresh", "total")

    def __init__(self) -> None:
        self.total = 0
        self.awaiting = 0  # in the report that waits to be confirmed
        self.fresh = 0  # since that report

    def add(self, amount: int) -> None:
        self.total += amount
        self.fresh += amount
        if self.fresh < 0:
            self.awaiting, self.fresh = max(0, self.awaiting + self.fresh), 0

    def cap_unconfirmed(self, most: int) -> None:
        self.fresh = min(self.fresh, most)
        self.awaiting = min(self.awaiting, most - self.fresh)


class Account:
    """Each meter's total is the sum over all partitions: of `_buckets`, `_inflight` or `_spend`."""

    __slots__ = (
        "_accounts",
        "_buckets",
        "_capped_s",
        "_day",
        "_due_s",
        "_earlier_nanos",
        "_inflight",
        "_is_sorted",
        "_last_tick",
        "_spend",
        "calls",
        "name",
        "requests",
        "spent",
        "tight_until_s",
        "tokens",
    )

    def __init__(self, name: str, accounts: "Accounts") -> None:
        self.name, self._accounts = name, accounts
        self.requests, self.tokens, self.calls, self.spent = Meter(), Meter(), Meter(), Meter()
        self.tight_until_s = (
            0.0  # the share was nearly used up, so until then the peers hear of changes at once
        )
        self._buckets: dict[int, list[Any]] = {}
        self._inflight: dict[int, int] = {}
        self._spend: dict[int, list[int]] = {}
        self._day = self._earlier_nanos = self._last_tick = 0
        self._due_s = self._capped_s = 0.0
        self._is_sorted = True

    def meters(self) -> tuple[Meter, ...]:
        return self.requests, self.tokens, self.calls, self.spent

    def advance(self, now_s: float) -> None:
        """A bucket stops counting 60 s after its newest pick, and spend moves on at midnight UTC."""
        if now_s < self._due_s:
            return
        if (day := int(now_s // DAY_S)) > self._day:
            self._day, spend, self._spend = day, self._spend, {}
            self.spent.total = self._earlier_nanos = 0
            for partition, (spend_day, today, earlier) in spend.items():
                self._set_spend(partition, (spend_day, today, earlier))
        if not self._is_sorted:
            self._buckets, self._is_sorted = dict(sorted(self._buckets.items())), True
        buckets, self._due_s = self._buckets, (day + 1) * DAY_S
        while buckets:
            newest_s, requests, tokens = buckets[key := next(iter(buckets))]
            if newest_s + MINUTE_S > now_s:
                self._due_s = min(self._due_s, newest_s + MINUTE_S)
                break
            del buckets[key]
            self.requests.total -= requests
            self.tokens.total -= tokens

    def spent_nanos(self, period: Period) -> int:
        return self.spent.total + (self._earlier_nanos if period == "month" else 0)

    def rate_blocks(self, rpm: int | None, tpm: int | None, tokens: int, now_s: float) -> dict[str, float]:
        """Each rate limit that one more request would break, with the time at which it would not."""
        if now_s >= self._due_s:
            self.advance(now_s)
        blocks = {}
        if rpm and not self._has_room(self.requests, rpm, 1, now_s):
            blocks["rpm"] = self._freed_at_s(1, self.requests.total + 1 - rpm, now_s)
        if tpm and not self._has_room(self.tokens, tpm, tokens, now_s):
            blocks["tpm"] = self._freed_at_s(2, self.tokens.total + tokens - tpm, now_s)
        return blocks

    def used_since(self, since_s: int) -> tuple[int, int]:
        """Requests and tokens. A peer's late report can be out of order, so the search goes a little further back."""
        newest = takewhile(lambda bucket: bucket[0] >= since_s - 2, reversed(self._buckets.values()))
        recent = [bucket for bucket in newest if bucket[0] >= since_s]
        return sum(bucket[1] for bucket in recent), sum(bucket[2] for bucket in recent)

    def may_call(self, max_inflight: int, now_s: float) -> bool:
        return self._has_room(self.calls, max_inflight, 1, now_s)

    def sure_room(self, meter: Meter, limit: int) -> int:
        """How much more this worker may use without nearing its share. It falls by no more than is then used."""
        remaining, unconfirmed = limit - meter.total, meter.awaiting + meter.fresh
        if (share := self._accounts.share) == 1:
            return remaining
        return min(remaining, int(share * (remaining + unconfirmed) / 2) - unconfirmed)

    def affordable_at_s(self, budget_nanos: int, period: Period, nanos: int, now_s: float) -> float | None:
        """None if this much may be spent now. Call `advance` first."""
        limit = budget_nanos - self._earlier_nanos if period == "month" else budget_nanos
        if self._has_room(self.spent, limit, nanos, now_s, period):
            return None
        return period_end_s(period, now_s) if self.spent.total + nanos > limit else now_s + SHARE_WAIT_S

    def _has_room(
        self, meter: Meter, limit: int, amount: int, now_s: float, period: Period = "month"
    ) -> bool:
        if (remaining := limit - meter.total) < amount:
            return False
        if (share := self._accounts.share) == 1:
            return True
        unconfirmed = meter.awaiting + meter.fresh
        if 2 * (unconfirmed + amount) <= share * (remaining + unconfirmed):
            return True
        self.tight_until_s = now_s + MINUTE_S
        if unconfirmed and now_s >= self._capped_s + SHARE_WAIT_S:
            # While nothing gets confirmed, what has left the minute or the period must still stop counting.
            self._capped_s = now_s
            for each, own in zip(self.meters(), self.own_use(period), strict=True):
                each.cap_unconfirmed(own)
            unconfirmed = meter.awaiting + meter.fresh
        return not unconfirmed or unconfirmed + amount <= share * (remaining + unconfirmed)

    def _freed_at_s(self, column: int, excess: int, now_s: float) -> float:
        if excess <= 0:
            return now_s + SHARE_WAIT_S
        freed_s = now_s
        for bucket in self._buckets.values():
            freed_s = max(freed_s, bucket[0] + MINUTE_S)
            if (excess := excess - bucket[column]) <= 0:
                return freed_s
        return inf

    def own_use(self, period: Period = "month") -> tuple[int, int, int, int]:
        """What this worker's partitions add to each meter."""
        is_ours = self._accounts.is_ours
        buckets = [bucket for key, bucket in self._buckets.items() if is_ours(key & _PARTITION_MASK)]
        spend = [each for partition, each in self._spend.items() if is_ours(partition)]
        return (
            sum(bucket[1] for bucket in buckets),
            sum(bucket[2] for bucket in buckets),
            sum(count for partition, count in self._inflight.items() if is_ours(partition)),
            sum(today + (earlier if period == "month" else 0) for _, today, earlier in spend),
        )

    def use(self, partition: int, at_s: float, requests: int, tokens: int) -> None:
        """Count a pick, or correct the tokens of the pick that was made at `at_s`."""
        key = int(at_s * _TICKS_PER_S) << _PARTITION_BITS | partition
        if (bucket := self._buckets.get(key)) is None:
            if at_s + MINUTE_S <= self._accounts.now_s or (tokens <= 0 and not requests):
                return
            bucket = self._new_bucket(key, at_s)
        elif at_s > bucket[0]:
            bucket[0] = at_s
        if tokens < -bucket[2]:
            tokens = -bucket[2]
        bucket[1] += requests
        bucket[2] += tokens
        self.requests.total += requests  # never negative, so `Meter.add` is not needed
        self.requests.fresh += requests
        self.tokens.add(tokens)
        self._changed(key)

    def spend(self, partition: int, at_s: float, nanos: int) -> None:
        """Money belongs to the day of its pick, also when a completion corrects it later."""
        if self._accounts.now_s >= self._due_s:
            self.advance(self._accounts.now_s)
        if (cell := self._spend.get(partition)) is None:
            cell = self._spend[partition] = [self._day, 0, 0]
        if (day := int(at_s // DAY_S)) >= self._day:
            if not 0 <= cell[1] + nanos <= MAX_NANOS:
                nanos = _within_range(cell[1] + nanos) - cell[1]
            cell[1] += nanos
            self.spent.add(nanos)
        elif day >= first_of_month(self._day):
            nanos = _within_range(cell[2] + nanos) - cell[2]
            cell[2] += nanos
            self._earlier_nanos += nanos
        self._changed(partition)

    def count_call(self, partition: int, change: int) -> None:
        """The calls of a partition that has gone to another worker count until that worker reports."""
        if self._accounts.is_ours(partition):
            self._inflight[partition] = self._inflight.get(partition, 0) + change
            self.calls.add(change)
            self._changed(partition)

    def _changed(self, key: int) -> None:
        if (accounts := self._accounts).changes is not None:
            accounts.changes.add((self, key))
            if self.tight_until_s > accounts.now_s:
                accounts.is_urgent = True

    def _new_bucket(self, key: int, newest_s: float) -> list[Any]:
        buckets = self._buckets
        if (tick := key >> _PARTITION_BITS) < self._last_tick:
            self._is_sorted = False
        else:
            self._last_tick = tick
        if newest_s + MINUTE_S < self._due_s:
            self._due_s = newest_s + MINUTE_S
        bucket = buckets[key] = [newest_s, 0, 0]
        return bucket

    def rows(self, keys: Iterable[int] | None = None) -> Iterator[UsageRow]:
        """This worker's use: all of it, or the part that these keys name."""
        by_partition: dict[int, list[tuple[float, int, int]]] = {}
        for key in (*self._buckets, *self._inflight, *self._spend) if keys is None else keys:
            buckets = by_partition.setdefault(key & _PARTITION_MASK, [])
            if key > _PARTITION_MASK and (bucket := self._buckets.get(key)):
                buckets.append((bucket[0], bucket[1], bucket[2]))
        for partition, buckets in by_partition.items():
            if self._accounts.is_ours(partition):
                cell = self._spend.get(partition)
                spend = (cell[0], cell[1], cell[2]) if cell else None
                yield UsageRow(self.name, partition, buckets, spend, self._inflight.get(partition, 0))

    def load(self, row: UsageRow) -> None:
        """Take the row's values in place of those held. Loading it twice changes nothing."""
        now_s = self._accounts.now_s
        self.advance(now_s)
        for newest_s, requests, tokens in row.buckets:
            key = int(newest_s * _TICKS_PER_S) << _PARTITION_BITS | row.partition
            if now_s - MINUTE_S < newest_s < now_s + MINUTE_S:
                bucket = self._buckets.get(key) or self._new_bucket(key, newest_s)
                self.requests.total += requests - bucket[1]
                self.tokens.total += tokens - bucket[2]
                bucket[:] = newest_s, requests, tokens
        self._set_spend(row.partition, row.spend)
        self._set_inflight(row.partition, row.inflight)

    def forget(self, partitions: frozenset[int]) -> None:
        for key in [key for key in self._buckets if key & _PARTITION_MASK in partitions]:
            _, requests, tokens = self._buckets.pop(key)
            self.requests.total -= requests
            self.tokens.total -= tokens
        for partition in partitions.intersection((*self._spend, *self._inflight)):
            self._set_spend(partition, None)
            self._set_inflight(partition, 0)

    def _set_inflight(self, partition: int, count: int) -> None:
        self.calls.total += count - self._inflight.pop(partition, 0)
        if count:
            self._inflight[partition] = count

    def _set_spend(self, partition: int, spend: tuple[int, int, int] | None) -> None:
        if before := self._spend.pop(partition, None):
            self.spent.total -= before[1]
            self._earlier_nanos -= before[2]
        if spend is None or spend[0] < first_of_month(self._day):
            return
        day, today, earlier = spend
        if day < self._day:
            day, today, earlier = self._day, 0, _within_range(earlier + today)
        self._spend[partition] = [day, today, earlier]
        self.spent.total += today
        self._earlier_nanos += earlier


def _within_range(nanos: int) -> int:
    return max(0, min(nanos, MAX_NANOS))


class Accounts:
    """Owns the accounts by name, and knows which partitions' use is this worker's own."""

    def __init__(self) -> None:
        self.by_name: dict[str, Account] = {}
        self.now_s = 0.0
        self.ours: frozenset[int] | None = None  # None is all, as in an engine that has no peers
        self.share = 1.0
        # What the peers have not been sent yet. None while there are none, or they are to be sent everything.
        self.changes: set[Change] | None = None
        self.is_urgent = False

    def is_ours(self, partition: int) -> bool:
        return self.ours is None or partition in self.ours

    def open(self, name: str, always: bool = False) -> Account | None:
        """None if the table is full. The accounts that a policy lists are opened `always`."""
        if (account := self.by_name.get(name)) is None and (always or len(self.by_name) < MAX_ACCOUNTS):
            account = self.by_name[name] = Account(name, self)
        return account

    def bound_changes(self) -> None:
        if self.changes is not None and len(self.changes) > _MAX_CHANGES:
            self.changes = None

    def rows(self) -> list[UsageRow]:
        return [row for account in self.by_name.values() for row in account.rows()]

    def load(self, rows: Iterable[UsageRow]) -> None:
        for row in rows:
            if account := self.open(row.account):
                account.load(row)

    def forget(self, partitions: frozenset[int]) -> None:
        for account in self.by_name.values() if partitions else ():
            account.forget(partitions)
