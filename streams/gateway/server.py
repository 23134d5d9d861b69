"""The gateway's HTTP side: its routes, its limits, and its end."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import orjson
from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from streams import tracing
from streams.gateway.callers import check_token, tenant_of_caller
from streams.gateway.names import model_list
from streams.gateway.refusals import Refused
from streams.gateway.requests import Asked, read_body
from streams.gateway.service import Gateway
from streams.logs import log_fault
from streams.providers.apis import APIS, CHAT, MESSAGES, Api

log = logging.getLogger(__name__)

MAX_UPLOADING_BYTES = 512 * 2**20  # of all the bodies that are being received
# As LiteLLM's proxy does, it also serves a base URL without /v1.
_API_BY_PATH = {prefix + api.path: api for prefix in ("/v1", "") for api in APIS}
_LITELLM_PATHS = {
    "/models": "/v1/models",
    "/health/liveliness": "/health",
    "/health/liveness": "/health",
    "/health/readiness": "/ready",
}
_CALLER_LEFT = 499


class HttpServer:
    """Owns the count of open calls. A call's key is checked before any of its body is read."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._settings = gateway, gateway.settings
        self._max_bytes = int(self._settings.max_body_mb * 2**20)
        self._open_calls = self._uploading_bytes = 0
        self._is_stopping = False
        self._have_asked: set[object] = set()  # connections
        # aiohttp's own messages quote the bytes of a malformed request, which can hold a key.
        quiet = logging.Logger("gateway.http", logging.CRITICAL + 1)
        self._server = web.Server(
            partial(self._handle_in_span, tracing.tracer) if tracing.tracer else self._handle,
            handler_cancellation=True,
            access_log=None,
            logger=quiet,
            keepalive_timeout=self._settings.idle_timeout_s,
            auto_decompress=False,
        )
        gateway.metrics.open_calls.set_function(lambda: self._open_calls)
        gateway.metrics.reload_failed.set_function(lambda: gateway.reload_error is not None)

    async def listen(self) -> int:
        """Returns the port."""
        self._listener = await asyncio.get_running_loop().create_server(
            self._server, *self._settings.http, backlog=4096
        )
        return int(self._listener.sockets[0].getsockname()[1])

    async def close_silent_connections(self) -> None:
        """aiohttp's own idle time begins only after a connection's first request."""
        silent: set[Any] = set()
        while True:
            await asyncio.sleep(self._settings.idle_timeout_s / 2)
            connections = set(self._server.connections)
            self._have_asked &= connections
            for connection in (connections & silent) - self._have_asked:
                connection.force_close()
            silent = {*connections} - self._have_asked

    async def drain(self, hurry: asyncio.Event) -> None:
        """Take no new call, and let those under way end."""
        self._is_stopping = True
        self._listener.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.drain_timeout_s):
                while self._open_calls and not hurry.is_set():
                    await asyncio.sleep(0.05)
        self._server.pre_shutdown()
        await self._server.shutdown(0.1 if self._open_calls else 5)

    async def _handle_in_span(self, tracer: "tracing.Tracer", request: web.BaseRequest) -> web.StreamResponse:
        if (path := request.path.rstrip("/")) not in _API_BY_PATH:
            return await self._handle(request)
        span, error_type = tracer.serving(request.method, path, request.headers), None
        try:
            with span.as_parent():
                response = await self._handle(request)
            reason = response.headers.get("x-selector-reason")
            span.describe({"http.response.status_code": response.status, "selector.reason": reason})
            error_type = str(response.status) if response.status >= 500 else None
            return response
        finally:
            span.end(error_type)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        self._have_asked.add(request.protocol)
        api, headers, status = _API_BY_PATH.get(request.path.rstrip("/")), dict[str, str](), _CALLER_LEFT
        try:
            response = await (self._call(request, api, headers) if api else self._inform(request))
            status = response.status
            return response
        except ConnectionError:
            if request.transport is not None:
                request.transport.abort()
            return web.Response(status=_CALLER_LEFT)
        except Exception as error:
            if not isinstance(refusal := error, Refused):
                log_fault(log, f"A call failed with {type(error).__name__}.", error)
                refusal = Refused(500, "internal_error", "The gateway failed. Its log says where.")
                if request.writer.output_size and request.transport is not None:
                    request.transport.abort()  # a stream has begun, and a second reply cannot follow it
            status, shape = (
                refusal.status,
                api or (MESSAGES if "anthropic-version" in request.headers else CHAT),
            )
            return _json(
                refusal.body(shape), status, {"x-selector-reason": refusal.code} | headers | refusal.headers
            )
        finally:
            if api:
                self._gateway.metrics.calls(api.name, status).inc()

    async def _call(self, request: web.BaseRequest, api: Api, headers: dict[str, str]) -> web.StreamResponse:
        gateway = self._gateway
        tenant = tenant_of_caller(gateway.policy, request.headers, self._settings.allow_anonymous)
        if request.method != "POST":
            raise Refused(405, "method_not_allowed", "This route takes POST.")
        if self._is_stopping or self._open_calls >= self._settings.max_calls:
            why = (
                ("stopping", "is stopping")
                if self._is_stopping
                else ("too_many_calls", "has too many calls open")
            )
            raise Refused(503, why[0], f"The gateway {why[1]}.", 1000)
        self._open_calls += 1
        try:
            asked: Asked = await gateway.read(
                api, read_body(await self._receive(request)), request.headers, tenant
            )
            return await gateway.answer(request, asked, headers)
        finally:
            self._open_calls -= 1

    async def _receive(self, request: web.BaseRequest) -> bytes:
        chunks, size = [], 0
        self._check_size(request.content_length or 0)
        if request.headers.get("content-encoding", "identity").lower() != "identity":
            raise Refused(
                415, "compressed_body", "The gateway takes no Content-Encoding. Send the body as it is."
            )
        if request.headers.get("expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            # For the whole body, or a byte now and then could hold a call open for ever.
            async with asyncio.timeout(None if request.content.is_eof() else self._settings.idle_timeout_s):
                while chunk := await request.content.readany():
                    chunks.append(chunk)
                    size, self._uploading_bytes = size + len(chunk), self._uploading_bytes + len(chunk)
                    self._check_size(size)
        except TimeoutError:
            raise Refused(408, "request_timeout", "The body did not arrive in time.") from None
        except (HttpProcessingError, web.RequestPayloadError):
            raise Refused(400, "not_json", "The body is not valid HTTP.") from None
        finally:
            self._uploading_bytes -= size
        return b"".join(chunks)

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise Refused(
                413, "too_large", f"The body is larger than the limit of {self._max_bytes:,} bytes."
            )
        if self._uploading_bytes > max(MAX_UPLOADING_BYTES, self._max_bytes):
            raise Refused(503, "too_many_calls", "The gateway is receiving too many large bodies.", 1000)

    async def _inform(self, request: web.BaseRequest) -> web.Response:
        routes: dict[str, Callable[[web.BaseRequest], web.Response]] = {
            "/health": lambda _: _json({"status": "ok"}),
            "/ready": self._ready,
            "/metrics": self._metrics,
            "/v1/models": self._models,
        }
        path = request.path.rstrip("/")
        if (
            request.method not in ("GET", "HEAD")
            or (route := routes.get(_LITELLM_PATHS.get(path, path))) is None
        ):
            paths = ", ".join([*(f"/v1{api.path}" for api in APIS), *routes])
            raise Refused(404, "unknown_url", f"No such route. The gateway serves {paths}.")
        return route(request)

    def _ready(self, _: web.BaseRequest) -> web.Response:
        """It is ready without Kafka too, or a load balancer would undo the fallback."""
        workers = self._gateway.workers
        state = {
            "ready": not self._is_stopping,
            "decided_by": "worker" if workers and workers.answering else "gateway",
        }
        return _json(
            state | {"policy_version": self._gateway.policy.version}, 503 if self._is_stopping else 200
        )

    def _metrics(self, request: web.BaseRequest) -> web.Response:
        check_token(self._settings.http_token, request.headers)
        text = generate_latest(self._gateway.metrics.registry)
        return web.Response(body=text, headers={"content-type": CONTENT_TYPE_LATEST})

    def _models(self, request: web.BaseRequest) -> web.Response:
        policy = self._gateway.policy
        return _json(
            model_list(policy, tenant_of_caller(policy, request.headers, self._settings.allow_anonymous))
        )


def _json(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(
        status=status, body=orjson.dumps(value), headers=headers, content_type="application/json"
    )
