"""The selection agent and the telemetry agent: records in, engine, records out.

Neither awaits within a batch, and no bad record stops either.
"""

import logging
import time
from collections.abc import AsyncIterator, Callable, Mapping

from aiokafka import ConsumerRecord

from selector import Completion, Engine, InvalidEvent
from selector.events import REPORTS
from selector.shadow import Shadow
from streams.answering import Answering, Turn
from streams.dead_letters import DeadLetters
from streams.journal import Stamper
from streams.outbox import Outbox
from streams.parcels import Parcels
from streams.progress import Progress
from streams.settings import WorkerSettings
from streams.tally import Tally
from streams.transport import App, Batch
from streams.wire import event_of, sent_s_of

log = logging.getLogger(__name__)

_UNMATCHED = (
    "%d completions have matched no lease on this worker. Unless those calls were routed elsewhere, they came on the "
    "wrong partition: Kafka clients hash keys differently, so send each to its decision's completion_partition."
)
Records = Mapping[int, list[ConsumerRecord]]
Finish = Callable[[], None]


class Agents:
    def __init__(self, settings: WorkerSettings, engine: Engine, outbox: Outbox, tally: Tally) -> None:
        self.outbox = outbox
        self.tally = tally
        self.progress: dict[int, Progress] = {}
        self.shadow: Shadow | None = None
        self._engine = engine
        self._stamper = Stamper(engine.tables.latency.run_id, engine.seed)
        self._cluster = settings.cluster
        self._letters = DeadLetters(settings.cluster.topic("dead-letters"), tally.dead_letters)
        self._answering = Answering(settings, engine, self._stamper, self._letters, tally)

    def register(self, app: App) -> None:
        for name, kind, handle in (
            ("selection", "requests", self.select),
            ("telemetry", "completions", self.learn),
        ):
            app.agent(app.batch_topic(self._cluster.topic(kind)), name=name)(_agent(handle))

    def select(self, batch: Records, finish: Finish) -> None:
        turn, answer = Turn(time.time(), self.shadow), self._answering.answer
        for partition, records in batch.items():
            progress = self.progress[partition]
            progress.requests = records[-1].offset + 1
            if entries := [entry for record in records if (entry := answer(record, progress, turn))]:
                turn.journal[self._cluster.topic("decisions"), partition] = entries
        self.outbox.post(turn.journal, turn.replies, finish)

    def learn(self, batch: Records, finish: Finish) -> None:
        now_s = time.time()
        journal: Parcels = {}
        observe, counts = self._engine.observe, self.tally.reports
        unmatched_before = counts["unmatched"]
        for partition, records in batch.items():
            progress = self.progress[partition]
            progress.completions = records[-1].offset + 1
            for record in records:
                try:
                    event = event_of(record, REPORTS, Completion)
                    is_new = record.offset >= progress.sampled_until
                    sent_s = sent_s_of(record)
                    counts[observe(event, now_s, partition=partition, sent=sent_s, learn=is_new)] += 1
                    if self.shadow:
                        self.shadow.observe(event, partition, sent_s)
                except InvalidEvent as fault:
                    if record.offset >= progress.lettered_until:
                        self._letters.add(record, fault.cause, str(fault), fault.request_id, journal)
                except Exception as error:
                    self._letters.add_own_fault(record, error, None, journal)
            self._stamper.applied(partition, progress.completions, self._engine.tables.advance(now_s))
        if counts["unmatched"].bit_length() > unmatched_before.bit_length():
            log.warning(_UNMATCHED, counts["unmatched"])
        self.outbox.post(journal, {}, finish)


def _agent(handle: Callable[[Records, Finish], None]) -> Callable[[AsyncIterator[Batch]], object]:
    async def agent(stream: AsyncIterator[Batch]) -> None:
        async for batch in stream:
            if batch.handled.cancelled():
                continue  # a rebalance took the partitions; their next owner reads the records again
            try:
                handle(batch.records, batch.finish)
            except Exception as error:
                batch.handled.set_exception(error)  # ends the process, with the offsets uncommitted
            else:
                batch.handled.set_result(None)

    return agent
