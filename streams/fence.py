"""Keeps a producer from writing once its worker may have lost its partitions. It uses private parts of aiokafka."""

import time
from collections.abc import Awaitable, Callable
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.client import ConnectionGroup
from aiokafka.errors import NodeNotReadyError
from aiokafka.protocol.produce import ProduceRequest

_MOST_HELD_UP_S = 1.0


def fence(producer: AIOKafkaProducer, allowed: Callable[[], Awaitable[None]]) -> AIOKafkaProducer:
    """Await `allowed` just before each write to the socket, so that it also holds back queued batches and retries."""
    client, send = producer.client, producer.client.send

    async def fenced_send(node: int, request: Any, **options: Any) -> Any:
        if isinstance(request, ProduceRequest):
            await allowed()
            allowed_s = time.time()
            if not await client.ready(node):
                raise NodeNotReadyError(f"node {node}")
            _expire_next_write(client._conns[node, ConnectionGroup.DEFAULT]._writer, allowed_s)
        return await send(node, request, **options)

    client.send = fenced_send
    return producer


def _expire_next_write(writer: Any, allowed_s: float) -> None:
    """A freeze can also fall while it connects or encodes. The producer then tries again, through the fence."""

    def write(data: bytes) -> None:
        del writer.write
        if time.time() - allowed_s > _MOST_HELD_UP_S:
            raise OSError("held up after the fence")
        writer.write(data)

    writer.write = write
