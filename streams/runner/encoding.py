"""Gathers the texts that wait at one moment into one call of a model, off the event loop."""

import asyncio
from collections.abc import Callable, Hashable
from typing import Any

from selector import Policy
from selector.model.jobs import JobOutput
from selector.model.resources import Resources
from selector.pipeline.signal_jobs import SignalsWanted, compute_signals

_MAX_TEXTS = 32
# A function from a first argument and a list of items to their results, and that argument.
_Work = tuple[Callable[[Any, list[Any]], list[Any]], Hashable]


class Batcher:
    """Owns the queue of texts. Each caller gets a result or an exception.

    The callers' own limits bound the queue, since `run` drops what nobody waits for any more.
    """

    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._waiting: asyncio.Queue[tuple[_Work, Any, asyncio.Future[Any]]] = asyncio.Queue()

    async def encode(self, encoder: str, text: str) -> list[float]:
        self._waiting.put_nowait(((self._rows, encoder), text, future := asyncio.Future[list[float]]()))
        return await future

    async def signals(self, policy: Policy, wanted: SignalsWanted) -> JobOutput:
        self._waiting.put_nowait(((compute_signals, policy), wanted, future := asyncio.Future[JobOutput]()))
        return await future

    async def run(self) -> None:
        while True:
            by_work: dict[_Work, list[tuple[Any, asyncio.Future[Any]]]] = {}
            count = 0
            while not count or (count < _MAX_TEXTS and not self._waiting.empty()):
                work, item, future = await self._waiting.get()
                if not future.done():
                    by_work.setdefault(work, []).append((item, future))
                    count += 1
            for (function, argument), batch in by_work.items():
                items = [item for item, _ in batch]
                (results,) = await asyncio.gather(
                    asyncio.to_thread(function, argument, items), return_exceptions=True
                )
                for position, (_, future) in enumerate(batch):
                    if future.done():
                        continue
                    if isinstance(results, BaseException):
                        future.set_exception(results)
                    else:
                        future.set_result(results[position])

    def _rows(self, encoder: str, texts: list[str]) -> list[list[float]]:
        rows: list[list[float]] = self._resources.encoder(encoder).encode(texts).tolist()
        return rows
