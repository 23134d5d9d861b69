"""How workers tell each other what they have used of the limits, over one log that all of them read in one order.

A worker sends all its partitions' use when it begins to serve them, and after that only what has changed. Values
replace earlier ones, so a repeat does no harm. Each report also says how far its sender has read the log. Once the
owners of all other partitions have read past a report, the use in it is confirmed; `tables/accounts.py` says what
that allows. A report that its sender does not read back is lost, and the next one holds everything again.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf
from typing import Annotated, Any, Literal, cast

from pydantic import Field

from selector.model.fail_fast import Items
from selector.replication.records import Partition, StoredModel, StoredUsageRow
from selector.tables.accounts import Account, UsageRow
from selector.tables.state import Tables

USAGE_VERSION = 1
# The least time between two reports: when a share is nearly used up, when anything has changed, and otherwise.
URGENT_S, ROUTINE_S, HEARTBEAT_S = 0.005, 0.1, 0.5
_LOST_S = 1.0
_UP_S = 3.0
_MAX_PARTS = 10_000
_MAX_SENDERS = 256
_PART_BYTES = 400_000

_Number = Annotated[int, Field(ge=0, lt=2**63)]


class UsageReport(StoredModel):
    """One record of the `usage` topic. A long report has several parts, and counts only if all arrive."""

    version: Literal[1]
    run: Annotated[str, Field(max_length=64)]
    sequence: _Number
    part: _Number
    parts: Annotated[int, Field(ge=1, le=_MAX_PARTS)]
    generation: _Number  # of the consumer group, so that a former owner's reports are not believed
    partitions: Items[Partition]
    is_full: bool
    # The partitions whose use the sender does not know. While there are any, `read_until` confirms nothing.
    lacks: Items[Partition]
    read_until: _Number
    reply: Literal["none", "routine", "urgent"]
    rows: Items[StoredUsageRow]


@dataclass(slots=True)
class _Awaited:
    """The one report whose confirmation is being waited for."""

    sequence: int
    sent_s: float
    accounts: set[Account]
    end_offset: float = inf  # until it has been read back


class UsageExchange:
    """Owns what is known of the other partitions' owners. It never makes a request wait."""

    def __init__(self, tables: Tables) -> None:
        self._tables, self._accounts, self._run = tables, tables.ledger.accounts, tables.latency.run_id
        self._accounts.ours = frozenset()
        self._generation: int | None = None  # None while partitions are being restored
        self._others: frozenset[int] = frozenset()
        self._known: dict[int, int] = {}  # by partition, the generation of its last full report
        self._read_by: dict[int, int] = {}  # by partition, how far its owner has read
        self._parts: dict[str, list[UsageReport]] = {}
        self._heard: dict[str, int] = {}  # by run, its last sequence number
        self._read_until = self._sequence = 0
        self._sent_s = self._full_s = self._up_until_s = -inf
        self._gap_s = HEARTBEAT_S
        self._is_read_back = True
        self._awaited: _Awaited | None = None
        self._fresh: set[Account] = set()  # those that have changed since the awaited report

    @property
    def is_up(self) -> bool:
        """Whether the counts are the whole cluster's, as of a moment ago."""
        return self._generation is not None and (not self._others or self._tables.now_s < self._up_until_s)

    @property
    def has_peers(self) -> bool:
        return bool(self._others)

    def pause(self, kept: Iterable[int]) -> None:
        """Call before the tables drop any partition. What it has used counts until its new owner reports."""
        self._generation, self._awaited, self._up_until_s = None, None, -inf
        self._accounts.ours, self._accounts.changes = frozenset(kept), None

    def claim(self, gained: Iterable[int]) -> None:
        """Call before these partitions are restored, which gives their use anew."""
        self._accounts.forget(gained := frozenset(gained))
        self._accounts.ours = gained.union(self._accounts.ours or ())

    def serve(self, partition_count: int, generation: int) -> None:
        accounts, ours = self._accounts, self._accounts.ours or frozenset()
        self._generation, self._others = generation, frozenset(range(partition_count)) - ours
        # Only a report of this generation counts. A later one would mean that the group began anew.
        self._known = {p: generation for p in self._others if self._known.get(p) == generation}
        self._read_by, self._gap_s, self._is_read_back = {}, URGENT_S, True
        accounts.share = len(ours) / partition_count
        for account in accounts.by_name.values():
            account.advance(self._tables.now_s)
            for meter, own in zip(account.meters(), account.own_use(), strict=True):
                meter.awaiting, meter.fresh = 0, own
        self._tables.forget_room()

    def reconnect(self) -> None:
        """Call when records of the log may have been missed."""
        self._known, self._read_by, self._parts, self._read_until = {}, {}, {}, 0
        self._accounts.changes = None
        if self._awaited:
            self._awaited.end_offset = inf

    def reports(self) -> list[dict[str, Any]]:
        """The parts of the report to send now, if one is due."""
        accounts, now_s = self._accounts, self._tables.now_s
        if self._generation is None or not self._others or now_s < self._sent_s + self._wait_s():
            return []
        if is_full := accounts.changes is None or not self._is_read_back:
            rows, changed, self._full_s = accounts.rows(), set(accounts.by_name.values()), now_s
        else:
            keys: dict[Account, list[int]] = {}
            for account, key in accounts.changes or ():
                keys.setdefault(account, []).append(key)
            rows, changed = [row for account in keys for row in account.rows(keys[account])], set(keys)
        self._sequence += 1
        self._fresh |= changed
        if self._awaited is None or (self._fresh and not self._awaited.accounts):
            changed = self._fresh
            self._await_confirmation(now_s)
        reply = "urgent" if is_full or self._is_tight(changed) else "routine" if changed else "none"
        accounts.changes, accounts.is_urgent = set(), False
        self._sent_s, self._gap_s, self._is_read_back = now_s, HEARTBEAT_S, False
        parts = _in_parts(rows)
        common = {
            "version": USAGE_VERSION,
            "run": self._run,
            "sequence": self._sequence,
            "parts": len(parts),
            "generation": self._generation,
            "partitions": sorted(accounts.ours or ()),
            "is_full": is_full,
            "lacks": sorted(self._lacks()),
            "read_until": self._read_until,
            "reply": reply,
        }
        return [common | {"part": n, "rows": part} for n, part in enumerate(parts)]

    def hear(self, report: UsageReport, offset: int) -> None:
        self._read_until = offset + 1
        if (whole := self._assemble(report)) is None:
            return
        if report.run == self._run:
            self._is_read_back |= report.sequence == self._sequence
            if (awaited := self._awaited) and report.sequence >= awaited.sequence:
                awaited.end_offset = min(awaited.end_offset, offset + 1)
        elif report.generation >= (self._generation or 0):
            self._take(report, whole)
        self._confirm()

    def _wait_s(self) -> float:
        accounts = self._accounts
        if not self._is_read_back:
            return _LOST_S
        if accounts.is_urgent:
            return URGENT_S
        return self._gap_s if accounts.changes == set() else min(self._gap_s, ROUTINE_S)

    def _lacks(self) -> set[int]:
        return {partition for partition in self._others if self._known.get(partition) != self._generation}

    def _await_confirmation(self, now_s: float) -> None:
        for account in self._fresh:
            for meter in account.meters():
                meter.awaiting, meter.fresh = meter.awaiting + meter.fresh, 0
        self._awaited, self._fresh = _Awaited(self._sequence, now_s, self._fresh), set()

    def _assemble(self, report: UsageReport) -> list[UsageRow] | None:
        """The rows of a report whose last part this is. A write that timed out can land after a later one."""
        parts = self._parts.pop(report.run, []) if report.part else []
        if report.sequence <= self._heard.get(report.run, 0):
            return None
        if len(parts) != report.part or (parts and parts[0].sequence != report.sequence):
            return None
        for table in (self._parts, self._heard):
            if len(table) >= _MAX_SENDERS:
                del table[next(iter(table))]
        if report.part + 1 < report.parts:
            self._parts[report.run] = [*parts, report]
            return None
        self._heard.pop(report.run, None)
        self._heard[report.run] = report.sequence
        return cast(list[UsageRow], [row for part in (*parts, report) for row in part.rows])

    def _take(self, report: UsageReport, rows: list[UsageRow]) -> None:
        accounts = self._accounts
        theirs = frozenset(
            partition
            for partition in report.partitions
            if not accounts.is_ours(partition) and report.generation >= self._known.get(partition, 0)
        )
        if report.is_full:
            accounts.forget(theirs)
            self._known |= dict.fromkeys(theirs, report.generation)
        accounts.load(row for row in rows if row.partition in theirs)
        self._tables.forget_room()
        if report.generation != self._generation:
            return
        if not report.lacks:
            self._read_by |= dict.fromkeys(theirs, report.read_until)
        elif any(map(accounts.is_ours, report.lacks)) and self._tables.now_s > self._full_s + _LOST_S:
            accounts.changes = None
        if report.reply != "none":
            self._gap_s = min(self._gap_s, ROUTINE_S if report.reply == "routine" else URGENT_S)

    def _confirm(self) -> None:
        if (awaited := self._awaited) is None or self._lacks():
            return
        if any(self._read_by.get(partition, 0) < awaited.end_offset for partition in self._others):
            return
        for account in awaited.accounts:
            for meter in account.meters():
                meter.awaiting = 0
        self._awaited, self._up_until_s = None, awaited.sent_s + _UP_S
        if self._fresh:
            self._gap_s = min(self._gap_s, URGENT_S if self._is_tight(self._fresh) else ROUTINE_S)

    def _is_tight(self, accounts: set[Account]) -> bool:
        return any(account.tight_until_s > self._tables.now_s for account in accounts)


def _in_parts(rows: list[UsageRow]) -> list[list[UsageRow]]:
    """Each part is well under a broker's limit, by the most that its rows can take as JSON."""
    parts: list[list[UsageRow]] = [[]]
    size_bytes = 0
    for row in rows:
        if (
            size_bytes := size_bytes + (row_bytes := 6 * len(row.account) + 100 + 50 * len(row.buckets))
        ) > _PART_BYTES:
            parts.append([])
            size_bytes = row_bytes
        parts[-1].append(row)
    return parts
