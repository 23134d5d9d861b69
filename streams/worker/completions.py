"""From records of the completions topic to the engine's tables. Nothing here awaits, and no bad record stops the next."""

import logging
import time
from collections.abc import Sequence
from math import inf

from aiokafka import ConsumerRecord

from selector import Completion, InvalidEvent
from selector.model.events import REPORTS, Report
from selector.model.structs import parse_for_engine
from selector.tables.leases import lease_key
from streams.logs import is_worth_logging
from streams.wire.envelopes import event_of, origin_of, scoped_id, sent_s_of
from streams.worker.progress import PartitionProgress
from streams.worker.state import WorkerState
from streams.worker.write_order import BatchOutput

log = logging.getLogger(__name__)

_UNMATCHED = (
    "%d completions have matched no lease on this worker. Unless those calls were routed elsewhere, they came on the "
    "wrong partition: Kafka clients hash keys differently, so send each to its decision's completion_partition."
)


def apply_completions(
    state: WorkerState,
    records: Sequence[ConsumerRecord],
    progress: PartitionProgress,
    now_s: float,
    output: BatchOutput,
    until_s: float = inf,
) -> None:
    """The records are those of one partition, in order. It stops early, after one at least, at `until_s`."""
    observe, counts, partition = state.engine.observe, state.counters.reports, records[0].partition
    unmatched_before = counts["unmatched"]
    for record in records:
        # One that is committed, or whose samples are held, was counted by whoever read it first.
        is_new = record.offset >= progress.sampled_until
        state.spend.is_counting = is_new and record.offset >= progress.dead_lettered_below
        try:
            event, sent_s = event_of(record, REPORTS, Completion, parse_for_engine), sent_s_of(record)
            if record.headers:
                event = _scoped(state, event, record)
            counts[observe(event, now_s, partition=partition, sent=sent_s, learn=is_new)] += 1
            if state.shadow:
                state.shadow.observe(event, partition, sent_s)
        except InvalidEvent as fault:
            if record.offset >= progress.dead_lettered_below:
                state.dead_letters.add(record, fault.cause, str(fault), fault.request_id, output.journal)
        except Exception as error:
            state.dead_letters.add_own_fault(record, error, None, output.journal)
        progress.completions = record.offset + 1
        if time.perf_counter() > until_s:
            break
    state.mark_sampled({partition: progress.completions})
    state.sources.applied(partition, progress.completions, state.engine.tables.advance(now_s))
    if is_worth_logging(counts["unmatched"], unmatched_before):
        log.warning(_UNMATCHED, counts["unmatched"])


def _scoped(state: WorkerState, event: Report, record: ConsumerRecord) -> Report:
    """A CloudEvent reports on its own source's request, if another source had that id first."""
    if (origin := origin_of(record)) is None:
        return event
    leases, known_as = state.engine.tables.leases, scoped_id(origin[0], event.request_id)
    entry = leases.open.get(lease_key(known_as)) or leases.finished.get(lease_key(known_as))
    return event.model_copy(update={"request_id": known_as}) if entry and entry.target else event
