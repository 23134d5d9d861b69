"""Runs a command's coroutine."""

import asyncio
import gc
import logging
from collections.abc import Coroutine
from typing import Any, TypeVar

import uvloop
from aiokafka.errors import KafkaError

from streams import tracing
from streams.errors import Failure
from streams.rights import missing_right

T = TypeVar("T")


def run_loop(main: Coroutine[Any, Any, T]) -> T:
    """Unlike `asyncio.run`, this does not wait for leftover tasks: without a broker they never end."""
    loop = uvloop.new_event_loop()
    asyncio.set_event_loop(loop)
    try:
        return loop.run_until_complete(main)
    except (KafkaError, ExceptionGroup) as raised:
        error = first_error(raised)
        if isinstance(error, KafkaError):
            raise Failure(missing_right(error, "READ") or f"Kafka failed: {error}") from None
        raise error from None
    finally:
        tracing.stop()
        logging.getLogger("asyncio").setLevel(logging.CRITICAL)


def collect_garbage_rarely() -> None:
    """Full collections would stall every answer, so they are rare. Young ones free the Kafka client's buffers."""
    gc.freeze()
    gc.set_threshold(5000, 5, 100)


def first_error(error: BaseException) -> BaseException:
    """What went wrong first in a task group, or the error itself if it came from none."""
    return first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
