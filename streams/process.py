"""What a worker needs of its process: an event loop, signals and a quiet garbage collector."""

import asyncio
import gc
import logging
import signal
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, TypeVar

import uvloop
from aiokafka.errors import KafkaError

from streams import reload
from streams.errors import Failure
from streams.files import read_policy
from streams.settings import WorkerSettings
from streams.web.server import serve_http
from streams.worker import Worker

T = TypeVar("T")


def run_loop(main: Coroutine[Any, Any, T]) -> T:
    """Unlike `asyncio.run`, this does not wait for leftover tasks: without a broker they never end."""
    loop = uvloop.new_event_loop()
    asyncio.set_event_loop(loop)
    try:
        return loop.run_until_complete(main)
    except KafkaError as error:
        raise Failure(f"Kafka failed: {error}") from None
    finally:
        logging.getLogger("asyncio").setLevel(logging.CRITICAL)


def run_until_signal(config: Path, settings: WorkerSettings) -> None:
    loaded, policy = reload.stamp(config), read_policy(config)

    async def main() -> None:
        worker = Worker(policy, settings)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, worker.stop)
        asked = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, asked.set)
        worker.spawn(reload.follow(config, loaded, worker, asked))
        # The tables hold few cycles and many objects, and a full collection would stall every answer.
        gc.freeze()
        gc.set_threshold(50_000, 20, 100)
        async with serve_http(worker) as address:
            await worker.run(address)

    run_loop(main())
