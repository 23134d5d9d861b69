"""Probes and status over HTTP."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web

from selector.status import status_of
from streams.errors import Failure
from streams.worker import Worker


def worker_status(worker: Worker) -> dict[str, Any]:
    tally = worker.tally
    by_status: Counter[str] = Counter()
    for (_, _, status, _), count in tally.decisions.items():
        by_status[status] += count
    return status_of(worker.engine) | {
        "ready": worker.ready,
        "decisions": by_status,
        "reports": tally.reports,
        "dead_letters": tally.dead_letters,
        "repeats_dropped": tally.repeats_dropped,
        "undelivered_replies": tally.undelivered_replies,
        "lag": sum(worker.app.consumer.lag().values()),
        "reload_error": worker.reload_error,
    }


@asynccontextmanager
async def serve_http(worker: Worker) -> AsyncIterator[str]:
    """Yields the address that it listens on."""

    async def health(_: web.Request) -> web.Response:
        return _probe(worker.error is None, "healthy")

    async def ready(_: web.Request) -> web.Response:
        return _probe(worker.ready, "ready")

    async def status(_: web.Request) -> web.Response:
        return web.json_response(worker_status(worker))

    app = web.Application()
    app.add_routes([web.get("/health", health), web.get("/ready", ready), web.get("/status", status)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    host, port = worker.settings.http
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise Failure(
                f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --http."
            ) from None
        yield f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}/"
    finally:
        await runner.cleanup()


def _probe(good: bool, quality: str) -> web.Response:
    return web.json_response({quality: good}, status=200 if good else 503)
