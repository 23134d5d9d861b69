"""Probes, metrics, status, previews and the live page."""

import hmac
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.resources import files
from typing import Any

import orjson
from aiohttp import BasicAuth, web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest

from selector import InvalidEvent, Request, parse_event
from selector.analysis.limit_use import limit_use
from selector.analysis.status import status_of
from selector.model.events import MAX_EVENT_BYTES, REQUESTS
from selector.model.json_text import read_json
from streams.errors import Failure
from streams.worker.service import Worker
from streams.worker.web.attention import findings
from streams.worker.web.history import STEPS_S, History
from streams.worker.web.metrics import WorkerMetrics
from streams.worker.web.recent import recent_rows

_PROBES = ("/health", "/ready")
_STATIC = files("streams.worker.web") / "static"
_CONTENT_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css", "LICENSE": "text/plain"}
_ASSETS = {"/": "page.html"} | {f"/{file.name}": file.name for file in _STATIC.iterdir()}
_SAFETY = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


def _json(value: Any, status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(value), status=status, content_type="application/json")


class Pages:
    def __init__(self, worker: Worker, history: History) -> None:
        self._worker = worker
        self.history = history
        self._registry = CollectorRegistry()
        self._registry.register(WorkerMetrics(worker))
        ProcessCollector(registry=self._registry)

    def routes(self) -> list[web.RouteDef]:
        named = (self.health, self.ready, self.status, self.metrics, self.live)
        assets = [web.get(path, self.asset) for path in _ASSETS]
        return [
            *(web.get(f"/{page.__name__}", page) for page in named),
            web.post("/preview", self.preview),
            *assets,
        ]

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        token = self._worker.settings.http_token
        if (
            token
            and request.path not in _PROBES
            and not hmac.compare_digest(_offered(request), token.encode())
        ):
            # Basic is for browsers, which then ask for the token as a password.
            challenges = [
                ("WWW-Authenticate", "Bearer"),
                ("WWW-Authenticate", 'Basic realm="route-selector"'),
            ]
            if request.path == "/live":
                del challenges[1]  # a password dialog would hold the page's request, and hide the cause
            return web.Response(status=401, text="This needs the worker's token.", headers=challenges)
        response = await handler(request)
        response.headers.update(_SAFETY)
        return response

    async def health(self, _: web.Request) -> web.Response:
        is_healthy = self._worker.error is None
        return _json({"healthy": is_healthy}, 200 if is_healthy else 503)

    async def ready(self, _: web.Request) -> web.Response:
        problem = self._worker.problem()
        return _json({"ready": False, "why": problem}, 503) if problem else _json({"ready": True})

    async def metrics(self, _: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(self._registry), headers={"Content-Type": CONTENT_TYPE_LATEST}
        )

    async def status(self, _: web.Request) -> web.Response:
        return _json(self._status())

    def _status(self) -> dict[str, Any]:
        worker, counters = self._worker, self._worker.counters
        by_status: Counter[str] = Counter()
        for (_, _, status, _), count in counters.decisions.items():
            by_status[status] += count
        return status_of(worker.engine) | {
            "ready": worker.ready,
            "lag": sum(worker.lag().values()),
            "decisions": by_status,
            "reports": counters.reports,
            "dead_letters": counters.dead_letters,
            "repeats": counters.repeats,
            "repeats_dropped": 0,  # every repeat is answered; the key stays for those who read it
            "ownerless_continuations": counters.ownerless_continuations,
            "undelivered_replies": counters.undelivered_replies,
            "reload_error": worker.reload_error,
            "reloads": list(worker.reloads),
            "why_not_ready": worker.problem(),
            "partition_count": worker.state.partition_count,
            "limits": limit_use(worker.engine),
        }

    async def live(self, request: web.Request) -> web.Response:
        """For the page alone; its shape is not a public contract. It leaves out what the page says it has."""
        query, counters, history = request.query, self._worker.counters, self.history
        run, now_s = self._worker.engine.tables.latency.run_id, time.time()
        try:
            span_s, after_s = int(query.get("span", 300)), float(query.get("after_time", 0))
            step_s = STEPS_S[span_s]
            after = int(query.get("after_number", 0)) if query.get("run") == run else 0
        except (ValueError, KeyError):
            return _json({"error": "span, after_time or after_number cannot be used."}, 400)
        status = self._status()
        found = findings(
            status, history.points(300, now_s - 60), history.points(3600), history.recent_rejections()
        )
        search, only = query.get("search", ""), query.get("only", "")
        return _json(
            {
                "run": run,
                "time": now_s,
                "status": status,
                "findings": [each._asdict() for each in found],
                "step_s": step_s,
                "history": history.points(span_s, after_s),
                "newest_number": counters.decisions.total(),
                "held": len(counters.recent),
                "recent": [] if "paused" in query else recent_rows(counters, after, search, only),
            }
        )

    async def preview(self, request: web.Request) -> web.Response:
        engine = self._worker.engine
        body = await request.read()
        with suppress(ValueError, TypeError):  # `parse_event` says what is wrong with it
            body = orjson.dumps({"request_id": "preview"} | read_json(body) | {"preview": True})
        try:
            decision = engine.route(
                parse_event(body, REQUESTS, Request).model_copy(update={"preview": True}), time.time()
            )
        except InvalidEvent as fault:
            decision = engine.refuse(
                fault.request_id or "preview", time.time(), "invalid", fault.cause, str(fault)
            )
        decision.pop("completion_partition", None)
        return _json(decision, decision["code"])

    async def asset(self, request: web.Request) -> web.Response:
        name = _ASSETS[request.path]
        kind = _CONTENT_TYPES[name.rpartition(".")[2]]
        return web.Response(body=(_STATIC / name).read_bytes(), content_type=kind, charset="utf-8")


def _offered(request: web.Request) -> bytes:
    header = request.headers.get("Authorization", "")
    scheme, _, token = header.partition(" ")
    if scheme.lower() != "bearer":
        try:
            token = BasicAuth.decode(header, "utf-8").password
        except ValueError:
            return b""
    return token.strip().encode(errors="replace")


@asynccontextmanager
async def serve_http(worker: Worker, history: History) -> AsyncIterator[str]:
    """Yields the address that it listens on."""
    pages = Pages(worker, history)
    app = web.Application(middlewares=[pages.guard], client_max_size=MAX_EVENT_BYTES)
    app.add_routes(pages.routes())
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
