"""A job runner's probes and metrics."""

import hmac
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from streams.errors import Failure


@asynccontextmanager
async def serve_http(
    address: tuple[str, int],
    token: str | None,
    problem: Callable[[], str | None],
    registry: CollectorRegistry,
) -> AsyncIterator[str]:
    """Yields the address that it listens on. `problem` says why the runner is not ready."""

    async def health(_: web.Request) -> web.Response:
        return web.json_response({"healthy": True})  # a runner that has failed exits

    async def ready(_: web.Request) -> web.Response:
        if why := problem():
            return web.json_response({"ready": False, "why": why}, status=503)
        return web.json_response({"ready": True})

    async def metrics(request: web.Request) -> web.Response:
        scheme, _, offered = request.headers.get("Authorization", "").partition(" ")
        if token and not (
            scheme.lower() == "bearer"
            and hmac.compare_digest(offered.strip().encode(errors="replace"), token.encode())
        ):
            challenge = {"WWW-Authenticate": "Bearer"}
            return web.Response(status=401, text="This needs the runner's token.", headers=challenge)
        return web.Response(body=generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application()
    app.add_routes([web.get(f"/{page.__name__}", page) for page in (health, ready, metrics)])
    server = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await server.setup()
    host, port = address
    try:
        try:
            await web.TCPSite(server, host, port).start()
        except OSError as error:
            raise Failure(f"The job runner cannot listen on {host}:{port}: {error.strerror}.") from None
        yield f"http://{f'[{host}]' if ':' in host else host}:{server.addresses[0][1]}/"
    finally:
        await server.cleanup()
