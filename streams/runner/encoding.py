"""Gathers the texts that wait at one moment into one call of the encoder, off the event loop."""

import asyncio

from selector.model.resources import Resources

_MAX_TEXTS = 32


class Batcher:
    """Owns the queue of texts. Each caller gets a row or an exception."""

    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._waiting: asyncio.Queue[tuple[str, str, asyncio.Future[list[float]]]] = asyncio.Queue()

    async def encode(self, encoder: str, text: str) -> list[float]:
        """The consumer's capacity bounds the queue, since `run` drops what nobody waits for any more."""
        self._waiting.put_nowait((encoder, text, future := asyncio.Future[list[float]]()))
        return await future

    async def run(self) -> None:
        while True:
            by_encoder: dict[str, list[tuple[str, asyncio.Future[list[float]]]]] = {}
            count = 0
            while not count or (count < _MAX_TEXTS and not self._waiting.empty()):
                encoder, text, future = await self._waiting.get()
                if not future.done():
                    by_encoder.setdefault(encoder, []).append((text, future))
                    count += 1
            for encoder, batch in by_encoder.items():
                (rows,) = await asyncio.gather(
                    asyncio.to_thread(self._rows, encoder, [text for text, _ in batch]),
                    return_exceptions=True,
                )
                for position, (_, future) in enumerate(batch):
                    if future.done():
                        continue
                    if isinstance(rows, BaseException):
                        future.set_exception(rows)
                    else:
                        future.set_result(rows[position])

    def _rows(self, encoder: str, texts: list[str]) -> list[list[float]]:
        rows: list[list[float]] = self._resources.encoder(encoder).encode(texts).tolist()
        return rows
