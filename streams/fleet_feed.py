"""Carries the fleet's bulletins. It is best effort: no failure here stops or delays an answer."""

import asyncio
import logging
import time
from contextlib import AsyncExitStack
from itertools import count
from typing import Any

import orjson
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.errors import KafkaError
from pydantic import ValidationError

from selector import Engine
from selector.fleet import PEER_S, Bulletin, Fleet
from streams.recovery import Recovery
from streams.settings import Cluster

log = logging.getLogger(__name__)

LOAD_INTERVAL_S = 0.2
_LOADS_PER_DIGEST = 5


class FleetFeed:
    def __init__(self, cluster: Cluster, engine: Engine, fleet: Fleet, recovery: Recovery) -> None:
        self._cluster = cluster
        self._place = TopicPartition(cluster.topic("fleet"), 0)
        self._engine = engine
        self._fleet = fleet
        self._recovery = recovery
        self._producer: AIOKafkaProducer | None = None
        self._complained = False
        self._unreadable = 0

    async def run(self) -> None:
        while True:
            try:
                await self._exchange()
            except* (KafkaError, TimeoutError):
                if not self._complained:
                    log.warning(
                        "The fleet feed %s is down. Routing goes on with local data.", self._place.topic
                    )
                self._complained = True
            await asyncio.sleep(1)

    async def _exchange(self) -> None:
        async with AsyncExitStack() as stack:
            consumer = await stack.enter_async_context(self._cluster.consumer(auto_offset_reset="latest"))
            producer = await stack.enter_async_context(self._cluster.producer(enable_idempotence=False))
            async with asyncio.timeout(PEER_S):
                await producer.partitions_for(self._place.topic)
                consumer.assign([self._place])
                # Before our first bulletin, which is what makes the peers send their digests again.
                await consumer.position(self._place)
            self._fleet.share_again()
            self._producer = producer
            stack.callback(setattr, self, "_producer", None)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._listen(consumer))
                for turn in count():
                    await self.publish(digests=turn % _LOADS_PER_DIGEST == 0)
                    self._complained = False
                    await asyncio.sleep(LOAD_INTERVAL_S)

    async def publish(self, digests: bool = True) -> None:
        if (producer := self._producer) is None:
            return
        load = self._fleet.load_bulletin()
        bulletins: list[tuple[Any, dict[str, Any]]] = list(self._fleet.digest_bulletins()) if digests else []
        if digests:
            load["sampled_until"] = self._recovery.keep_own_sampled()
        async with asyncio.timeout(PEER_S):
            sent = [
                await producer.send(self._place.topic, _json(bulletin), _json(key), self._place.partition)
                for key, bulletin in (*bulletins, (load["run"], load))
            ]
            await asyncio.gather(*sent)

    async def _listen(self, consumer: AIOKafkaConsumer) -> None:
        async for record in consumer:
            try:
                bulletin = Bulletin.model_validate_json(record.value or b"")
            except ValidationError:
                self._unreadable += 1
                if self._unreadable.bit_count() == 1:
                    log.warning("%d records on %s could not be read.", self._unreadable, self._place.topic)
                continue
            self._engine.advance(time.time())
            self._fleet.hear(bulletin)
            self._recovery.merge_sampled(bulletin.sampled_until)
            await asyncio.sleep(0)  # answers go first


def _json(value: Any) -> bytes:
    return orjson.dumps(value, default=tuple, option=orjson.OPT_NON_STR_KEYS)
