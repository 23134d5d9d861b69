"""Reads gateways' own telemetry topics, and publishes what they say as completions.

So the telemetry agent, recovery and recordings have one format to deal with.
"""

import asyncio
import logging
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

from aiokafka import ConsumerRecord
from aiokafka.errors import CommitFailedError, IllegalStateError, KafkaError

from selector import Engine, InvalidEvent
from selector.feeds.base import ForeignCall, Names
from selector.feeds.litellm import litellm_calls
from selector.feeds.otlp import SpanReader
from selector.tables.leases import lease_key
from streams.dead_letters import DeadLetters
from streams.outbox import write
from streams.parcels import Parcels, is_transient
from streams.settings import WorkerSettings
from streams.tally import Tally
from streams.wire import sent_s_of

log = logging.getLogger(__name__)


class Bridge:
    def __init__(self, settings: WorkerSettings, engine: Engine, tally: Tally, partitions: int) -> None:
        self._settings = settings
        self._engine = engine
        self._counts = tally.foreign_calls
        self._letters = DeadLetters(settings.cluster.topic("dead-letters"), tally.dead_letters)
        self._partitions = partitions

    async def run(self) -> None:
        while True:
            try:
                await self._convert_topics()
            except KafkaError as error:
                if not is_transient(error):
                    raise
                log.warning("The telemetry topics cannot be read (%s). Trying again.", type(error).__name__)
                await asyncio.sleep(5)

    async def _convert_topics(self) -> None:
        settings, cluster = self._settings, self._settings.cluster
        readers: dict[str, Callable[[bytes], list[ForeignCall]]] = dict.fromkeys(
            settings.otlp_topics, SpanReader().calls
        )
        readers |= dict.fromkeys(settings.litellm_topics, litellm_calls)
        group = f"{settings.group or cluster.prefix}.bridge"
        # From the end at first, because old calls would close the leases of new ones.
        consumer = cluster.consumer(
            group_id=group,
            auto_offset_reset="latest",
            session_timeout_ms=int(settings.session_timeout_s * 1000),
        )
        consumer.subscribe(list(readers))
        names_in = lru_cache(1)(Names)
        async with cluster.producer() as producer, consumer:
            while True:
                parcels: Parcels = {}
                fetched = await consumer.getmany(timeout_ms=1000, max_records=100)
                names = names_in(self._engine.policy)
                for record in (record for records in fetched.values() for record in records):
                    self._convert(record, readers[record.topic], names, parcels)
                    await asyncio.sleep(0)  # answers go first
                await write(producer, parcels)
                with suppress(CommitFailedError, IllegalStateError):  # a repeat is known by its id
                    await consumer.commit()

    def _convert(
        self,
        record: ConsumerRecord,
        read: Callable[[bytes], list[ForeignCall]],
        names: Names,
        parcels: Parcels,
    ) -> None:
        counts = self._counts
        try:
            calls = read(record.value or b"")
        except InvalidEvent as fault:
            self._letters.add(record, fault.cause, str(fault), None, parcels)
            return
        for call in calls:
            call.fields.setdefault("time", sent_s_of(record) or time.time())
            try:
                completion = names.completion(call)
            except InvalidEvent as fault:
                self._letters.add(record, fault.cause, str(fault), None, parcels)
                continue
            counts["unknown_model" if completion is None else "converted"] += 1
            if completion is None:
                if counts["unknown_model"].bit_count() == 1:
                    log.warning(
                        "%d calls on %s name no model of the policy. Map them in telemetry.names.",
                        counts["unknown_model"],
                        record.topic,
                    )
                continue
            key, partition = completion.request_id.encode(), call.ours.get("completion_partition")
            if lease := self._engine.tables.leases.open.get(lease_key(completion.request_id)):
                partition = lease.partition
            place = (
                self._settings.cluster.topic("completions"),
                (partition if isinstance(partition, int) else zlib.crc32(key)) % self._partitions,
            )
            parcels.setdefault(place, []).append(
                (key, completion.model_dump_json(exclude_none=True).encode(), ())
            )
