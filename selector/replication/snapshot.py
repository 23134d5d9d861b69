"""The body of a checkpoint: JSON Lines, each holding up to a thousand rows of one table.

Rows are the tables' own tuples, so the order of their fields is part of the stored format.
"""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import Any, cast

import orjson
from pydantic import ConfigDict, Field

from selector.algorithms import ALGORITHMS
from selector.model.bounded import BoundedDict
from selector.model.decision import Decision
from selector.model.fail_fast import Entries, Items
from selector.model.money import nanos_of
from selector.model.specs import Target
from selector.pipeline.select import turn_of
from selector.replication import records
from selector.replication.records import HealthRecord, SliceRecord, StoredModel, StoredUsageRow
from selector.tables.accounts import UsageRow
from selector.tables.feedback import FeedbackStore
from selector.tables.leases import STORED_LEASE_FIELDS, Finished, Lease, lease_key
from selector.tables.ledger import Charge
from selector.tables.outcomes import OutcomeTable
from selector.tables.sessions import Session
from selector.tables.state import Tables

_ROWS_PER_LINE = 1000
_TRIM_SLACK = 0.15  # of the bound, so that not every line costs a pass over the table


_KNOWN_STATE = {FeedbackStore.checkpoint_key, OutcomeTable.checkpoint_key} | {
    kind.checkpoint_key for algorithm in ALGORITHMS.values() if (kind := algorithm.estimator_kind)
}


class CheckpointLine(StoredModel):
    model_config = ConfigDict(extra="allow")

    leases: Items[tuple[str, Lease]] = Field(default_factory=list)
    finished: Items[tuple[str, Finished]] = Field(default_factory=list)
    sessions: Items[tuple[str, Session]] = Field(default_factory=list)
    charges: Items[tuple[str, Charge]] = Field(default_factory=list)
    settled: Items[tuple[str, Charge]] = Field(default_factory=list)
    usage: Items[StoredUsageRow] = Field(default_factory=list)
    slices: Items[SliceRecord] = Field(default_factory=list)
    health: Items[HealthRecord] = Field(default_factory=list)
    newest_report_s: float | None = None
    estimators: Entries[str, dict[str, Any]] = Field(default_factory=dict)

    def unknown_keys(self) -> set[str]:
        """What a later release may have written, and this one cannot load."""
        return {*(self.model_extra or ()), *(self.estimators.keys() - _KNOWN_STATE)}


class Snapshot:
    """The tables at one instant. Taking it is quick; the lines can be made later, a few at a time."""

    def __init__(self, tables: Tables) -> None:
        self._rows: dict[str, dict[str, Any]] = {
            # Read as plain dicts, which is several times quicker. `settle` rebuilds the order.
            "leases": dict(dict.items(tables.leases.open)),
            "finished": dict(dict.items(tables.leases.finished)),
            "sessions": dict(dict.items(tables.sessions.by_key)),
            "charges": dict(dict.items(tables.ledger.open)),
            "settled": dict(dict.items(tables.ledger.settled)),
        }
        # Calls in flight are counted again from the leases.
        self._usage = [
            row._replace(inflight=0) if row.inflight else row for row in tables.ledger.accounts.rows()
        ]
        self._slices = [(name, piece.frozen()) for name, piece in records.slices(tables)]
        self._small = {
            "health": records.health_records(tables),
            "newest_report_s": tables.feed.newest_s,
            "estimators": {name: each.snapshot() for name, each in tables.checkpointed().items()},
        }

    def partition_lines(self) -> Iterator[tuple[int, bytes]]:
        """(partition, line) for what belongs to partitions."""
        # Usage comes first, because loading it sets its partition's count of calls in flight.
        yield from _lines_of("usage", ((row.partition, row) for row in self._usage))
        for table, rows in self._rows.items():
            yield from _lines_of(table, ((row[1].partition, row) for row in rows.items()))

    def process_lines(self) -> Iterator[bytes]:
        """What belongs to the process: digests and health."""
        yield _line(self._small)
        yield from (_line({"slices": [records.slice_record(*each)]}) for each in self._slices)


def _lines_of(table: str, rows: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, bytes]]:
    waiting: dict[int, list[Any]] = {}
    for partition, row in rows:
        (mine := waiting.setdefault(partition, [])).append(row)
        if len(mine) == _ROWS_PER_LINE:
            yield partition, _line({table: waiting.pop(partition)})
    yield from ((partition, _line({table: rest})) for partition, rest in waiting.items())


def _stored(row: tuple[Any, ...]) -> tuple[Any, ...]:
    return row[:STORED_LEASE_FIELDS] if type(row) is Lease else tuple(row)


def _line(content: dict[str, Any]) -> bytes:
    return orjson.dumps(content, default=_stored, option=orjson.OPT_APPEND_NEWLINE)


def load_partition_rows(tables: Tables, line: CheckpointLine) -> None:
    """Call `settle` after the last line and the journal."""
    shared: dict[Target | None, Any] = {}  # one object for each target, where parsing made one for each row
    tables.ledger.accounts.load(cast(list[UsageRow], line.usage))
    for key, lease in line.leases:
        tables.leases.take(key, Lease(shared.setdefault(lease.target, lease.target), *lease[1:]))
    for key, entry in line.finished:
        if key not in tables.leases.open:
            tables.leases.finished[key] = Finished(shared.setdefault(entry.target, entry.target), *entry[1:])
    _trim_finished(tables.leases.finished)
    tables.sessions.by_key.update(line.sessions)
    tables.ledger.open.update(line.charges)
    tables.ledger.settled.update(line.settled)


def load_process_rows(tables: Tables, line: CheckpointLine) -> None:
    for piece in line.slices:
        records.load_slice(tables, piece)
    for health in line.health:
        records.load_health(tables, health)
    for key, state in tables.checkpointed().items():
        if key in line.estimators:
            state.restore(line.estimators[key])
    if line.newest_report_s is not None:
        tables.feed.heard(min(line.newest_report_s, tables.now_s))


def redo(tables: Tables, decisions: Iterable[Decision], partition: int) -> int:
    """Take again the leases, session turns and reservations of journalled decisions. Returns how many were new."""
    count = 0
    for decision in decisions:
        key = lease_key(decision.get("completion_id", decision["request_id"]))
        if (
            decision.get("preview")
            or decision["status"] in ("invalid", "error")
            or tables.leases.was_answered(key)
        ):
            continue
        count += 1
        if "completion_id" not in decision and (event := decision.get("source", {}).get("event")):
            tables.leases.mark_answered(lease_key(event), partition, decision["time"])
        if "lease" not in decision:
            if "job" in decision:
                _reserve_again(tables, key, None, decision, partition)
            tables.leases.mark_answered(key, partition, decision["time"])
            continue
        target = Target(
            decision["model"],
            decision["deployment"],
            decision.get("reasoning_effort"),
            decision.get("lora_name"),
        )
        facts = decision["lease"]
        keys = facts.get("affinity_key"), facts.get("session_key")
        lease = Lease(
            target,
            partition,
            decision["time"],
            True,
            facts["input_tokens"],
            facts["output_tokens"],
            *keys,
            None,
            decision.get("route"),
        )
        if tables.leases.take(key, lease) and (deployment := tables.deployment(target)):
            deployment.count_use(lease)
        _reserve_again(tables, key, target, decision, partition)
        if tables.outcomes:
            route = decision.get("recipe", "default"), lease.route or ""
            tables.outcomes.picked(decision["request_id"], route, target.model)
        if lease.session_key:
            tables.sessions.record(lease.session_key, turn_of(lease, decision))
    return count


def _reserve_again(
    tables: Tables, key: str, target: Target | None, decision: Decision, partition: int
) -> None:
    if not tables.ledger.has_charge_for(tenant := decision.get("tenant")):
        return
    lease = decision.get("lease", {"input_tokens": 0, "output_tokens": 0})
    cost = (decision["job"] if target is None else lease).get("reserved_cost", 0.0)
    charge = Charge(
        target,
        partition,
        decision["time"],
        tenant,
        decision.get("route"),
        decision.get("policy_version"),
        lease["input_tokens"],
        lease.get("likely_output_tokens", lease["output_tokens"]),
        lease["input_tokens"] + lease["output_tokens"],
        nanos_of(cost),
    )
    tables.ledger.reserve(key, charge)


def settle(tables: Tables) -> None:
    """Put loaded entries in the order of their time, within their bounds, and expire the old ones."""
    leases, sessions = tables.leases, tables.sessions
    leases.open = OrderedDict(sorted(leases.open.items(), key=lambda item: item[1].opened_s))
    _sort_finished(leases.finished)
    sessions.by_key.replace(sorted(sessions.by_key.items(), key=lambda item: item[1].seen_s))
    for charges in (tables.ledger.open, tables.ledger.settled):
        charges.replace(sorted(charges.items(), key=lambda item: item[1].at_s))
    tables.expire_leases()
    tables.forget_room()


def _trim_finished(finished: BoundedDict[str, Finished]) -> None:
    """Each partition's checkpoint can hold as many ids as the table may, so the oldest go while it is loaded."""
    if len(finished) > finished.limit * (1 + _TRIM_SLACK):
        oldest_kept_s = sorted(entry.closed_s for entry in dict.values(finished))[-finished.limit]
        for key in [key for key, entry in dict.items(finished) if entry.closed_s < oldest_kept_s]:
            del finished[key]


def _sort_finished(finished: BoundedDict[str, Finished]) -> None:
    """In place, because a sorted copy would take nearly as much memory again."""
    for key in sorted(finished, key=lambda key: finished[key].closed_s):
        finished.move_to_end(key)
    while len(finished) > finished.limit:
        finished.popitem(last=False)


def drop_partition(tables: Tables, partition: int, partition_count: int) -> None:
    """For a checkpoint that proved corrupt after some of its rows were loaded."""
    tables.keep(set(range(partition_count)) - {partition})
    tables.ledger.accounts.forget(frozenset({partition}))
