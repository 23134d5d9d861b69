"""Keeps a producer from writing once its worker may have lost its partitions. It uses private parts of aiokafka."""

import time
from collections.abc import Awaitable, Callable
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.client import ConnectionGroup
from aiokafka.errors import NodeNotReadyError
from aiokafka.protocol.produce import ProduceRequest

_MOST_HELD_UP_S = 0.25  # within the tenth of a session timeout that the fence keeps in hand


def fence(producer: AIOKafkaProducer, allowed: Callable[[], Awaitable[None]]) -> AIOKafkaProducer:
    """Await `allowed` just before each write to the socket, so that it also holds back queued batches and retries."""
    client, send = producer.client, producer.client.send

    async def fenced_send(node: int, request: Any, **options: Any) -> Any:
        if isinstance(request, ProduceRequest):
            await client.ready(node)  # connecting takes time, so it comes before the fence
            await allowed()
            if (
                not (connection := client._conns.get((node, ConnectionGroup.DEFAULT)))
                or not connection.connected()
            ):
                raise NodeNotReadyError(f"node {node}")
            _expire_next_write(connection._writer)
        return await send(node, request, **options)

    client.send = fenced_send
    return producer


def _expire_next_write(writer: Any) -> None:
    """A freeze can also fall while the batch is encoded. The producer then tries again, through the fence."""
    allowed_s = time.time()

    def write(data: bytes) -> None:
        del writer.write
        if time.time() - allowed_s > _MOST_HELD_UP_S:
            raise OSError("held up after the fence")
        writer.write(data)

    writer.write = write
