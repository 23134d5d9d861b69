"""Makes a decision's call, walks its fallback chain, and relays the reply."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from math import inf
from typing import Any
from urllib.parse import quote

from aiohttp import web

from selector import Completion, Decision
from selector.model.decision import Choice, reported_names
from selector.model.failures import THROTTLES, Status
from selector.model.rate_headers import RateHeaders
from selector.model.tenants import tenant_of
from selector.pipeline.placement import MAX_FALLBACKS
from streams import tracing
from streams.gateway.chain import Chain, label_of
from streams.gateway.refusals import Refused, passing_rejections
from streams.gateway.requests import Asked
from streams.gateway.settings import GatewaySettings
from streams.providers.apis import CHAT, EMBEDDINGS
from streams.providers.http import UNKNOWN_REPLICA, CallFailed, HttpCall, ProviderClient
from streams.providers.meter import MAX_EVENT_BYTES, Meter
from streams.providers.outgoing import Outgoing, excuse, outgoing
from streams.providers.plugins import apply_plugins

MAX_REPLY_BYTES = 256 * 2**20
STREAM_HEADERS = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}
# No other header of a caller reaches a provider, and no other of a provider reaches a caller.
_PASSED_UP = ("anthropic-version", "anthropic-beta", "openai-beta", "traceparent", "tracestate")
_PASSED_DOWN = ("content-type", "x-request-id", "request-id", "openai-processing-ms")
_MISCONFIGURED = frozenset(
    {"unauthorized", "model_not_found", "redirected", "not_sendable", "api_not_served"}
)
# A call that waited longer than this for its reader says nothing about how fast the model writes.
_SLOW_READER_S = 0.1
_LAST_EVENTS_S = 1.0
_NOTHING_USED = {"input_tokens": 0, "output_tokens": 0}  # a cancelled call is otherwise taken to be billed
_NEVER_BLOCKS_BYTES = 16_384  # a transport makes its writer wait only once it holds 64 KiB


def header_text(name: str) -> str:
    return name if name.isascii() and name.isprintable() else quote(name, safe="/:@")


class Relay:
    """One caller's call. Every attempt ends in exactly one completion, also when it is cancelled.

    Nothing is sent to the caller before the first token, and no fallback is tried after it.
    """

    def __init__(
        self,
        request: web.BaseRequest,
        asked: Asked,
        decision: Decision,
        headers: dict[str, str],
        settings: GatewaySettings,
        report: Callable[[Completion, str | None], None],
        keep_owner: Callable[[str, Choice], None],
    ) -> None:
        self._request, self._asked, self._decision = request, asked, decision
        self._headers, self._settings, self._report = headers, settings, report
        self._is_stream = asked.body.get("stream") is True and asked.api is not EMBEDDINGS
        self._hides_usage = False
        self._stream: web.StreamResponse | None = None
        self._blocked_s = 0.0
        self._ttft_ms: float | None = None
        self._span: tracing.Span | None = None  # of the attempt under way
        self._keep_owner = keep_owner  # gets a stored response's id, before the caller does

    async def run(self, client: ProviderClient, chain: Chain) -> web.StreamResponse:
        """Raises Refused if every deployment fails or is at a limit."""
        failures: list[tuple[CallFailed, HttpCall]] = []
        self._edit_body()
        while turn := await chain.next():
            attempt, choice = turn
            if attempt:
                self._tell_passed_over(chain)
            self._headers["x-selector-model"] = header_text(choice["model"])
            self._headers["x-selector-deployment"] = header_text(choice["deployment"])
            self._headers["x-selector-attempts"] = str(len(failures) + 1)
            http, meter = HttpCall(), Meter(self._asked.api, self._hides_usage)
            try:
                return await self._attempt(client, attempt, choice, http, meter)
            except CallFailed as failure:
                if self._stream is not None:
                    return await self._break_off(self._stream, failure)
                if failure.status == "client_error" and failure.problem in ("client_error", "error_event"):
                    return self._pass_on_error(http, meter)
                failures.append((failure, http))
                chain.passed_over[label_of(choice)] = failure.problem
        decision = self._decision
        has_others = len(decision["fallback_chain"]) >= MAX_FALLBACKS or bool(passing_rejections(decision))
        self._tell_passed_over(chain)
        raise _refusal_after(failures, has_others or self._asked.signals_failed, *chain.limits())

    def _tell_passed_over(self, chain: Chain) -> None:
        told = (f"{header_text(label)}={why}" for label, why in chain.passed_over.items())
        self._headers["x-selector-passed-over"] = ", ".join(told)

    def _edit_body(self) -> None:
        asked, body = self._asked, self._asked.body
        if asked.route.edits or any(asked.route.call_rules):
            apply_plugins(body, asked.api, asked.route)
        if asked.api is CHAT and self._is_stream:
            tenant = tenant_of(asked.policy.tenants, asked.fields.get("tenant"))
            needs_usage = self._settings.stream_usage or (tenant and (tenant.tpm or tenant.budget_nanos))
            options = body["stream_options"] if isinstance(body.get("stream_options"), dict) else {}
            if needs_usage and options.get("include_usage") is not True:
                body["stream_options"], self._hides_usage = options | {"include_usage": True}, True

    async def _attempt(
        self, client: ProviderClient, attempt: int, choice: Choice, http: HttpCall, meter: Meter
    ) -> web.StreamResponse:
        names = reported_names(choice)
        identity: dict[str, Any] = {"request_id": self._decision["request_id"], "attempt": attempt, **names}
        if tracer := tracing.tracer:
            self._span = tracer.attempting(self._asked.api.name, choice, self._asked.policy, self._is_stream)
        self._ttft_ms, was_sent, problem = None, True, None
        status: Status = "cancelled"
        try:
            response = await self._call(client, choice, http, meter)
            status = "ok"
            return response
        except CallFailed as failure:
            if problem := excuse(self._asked.policy, self._asked.api, self._asked.body, choice, http):
                failure.status, failure.problem = "client_error", problem
            status, problem, was_sent = failure.status, failure.problem, failure.problem != UNKNOWN_REPLICA
            raise
        except (asyncio.CancelledError, ConnectionError):
            # The usage comes just after the last token, and a caller who leaves in between still pays for it.
            with suppress(TimeoutError, CallFailed):
                async with asyncio.timeout(_LAST_EVENTS_S):
                    while meter.is_finished and not meter.is_closed and (chunk := await http.chunk()):
                        meter.feed(chunk)
            raise
        finally:
            http.close()
            # An SDK hangs up as soon as it has the last event, which is no cancellation.
            status = "ok" if status == "cancelled" and meter.is_closed else status
            completion = self._completion(identity, status, http, meter)
            self._report(completion if was_sent else completion.model_copy(update=_NOTHING_USED), problem)
            if self._span:
                self._span.end_call(completion, http.http_status, problem)

    async def _call(
        self, client: ProviderClient, choice: Choice, http: HttpCall, meter: Meter
    ) -> web.StreamResponse:
        settings, held = self._settings, bytearray()
        try:
            async with asyncio.timeout(
                settings.first_token_timeout_s if self._is_stream else settings.reply_timeout_s
            ):
                await http.send_to(client, *self._outgoing(choice))
                kind = http.headers.get("content-type", "")
                if not ("event-stream" in kind or (self._is_stream and "json" not in kind)):
                    meter.read_whole(whole := await http.read(MAX_REPLY_BYTES))
                    if meter.reply_id:
                        self._keep_owner(meter.reply_id, choice)
                    return web.Response(
                        status=http.http_status or 200, body=whole, headers=self._passed_down(http)
                    )
                while not meter.has_token and not meter.is_finished:
                    held += meter.feed(chunk := await http.chunk())
                    if meter.failure and not meter.has_token:
                        raise CallFailed(meter.failure, "error_event")
                    if not (chunk or meter.is_finished) or len(held) > MAX_EVENT_BYTES:
                        raise CallFailed("disconnected", "cut_short")
        except TimeoutError:
            raise CallFailed("timeout") from None
        self._ttft_ms = http.elapsed_ms() if meter.has_token else None
        if meter.reply_id:
            self._keep_owner(meter.reply_id, choice)
        headers = self._passed_down(http) | STREAM_HEADERS
        if meter.is_closed and http.has_ended() and not meter.failure:
            return web.Response(body=held, headers=headers)  # all of it is here, and takes one write
        self._asked.body = {}  # a long stream need not keep its prompt in memory
        self._stream = web.StreamResponse(headers=headers)
        await self._stream.prepare(self._request)
        await self._write(self._stream, bytes(held))
        del held
        await self._relay(self._stream, http, meter)
        return self._stream

    async def _relay(self, stream: web.StreamResponse, http: HttpCall, meter: Meter) -> None:
        chunk = b"more"
        while chunk and not meter.failure and not (meter.is_closed and http.has_ended()):
            try:
                async with asyncio.timeout(
                    _LAST_EVENTS_S if meter.is_closed else self._settings.idle_timeout_s
                ):
                    chunk = await http.chunk()
            except (TimeoutError, CallFailed) as error:
                if meter.is_closed:
                    return
                raise (error if isinstance(error, CallFailed) else CallFailed("timeout")) from None
            if events := meter.feed(chunk):
                await self._write(stream, events)
        if meter.failure:
            raise CallFailed(meter.failure, "error_event")
        if not meter.is_finished:
            raise CallFailed("disconnected", "cut_short")

    async def _write(self, stream: web.StreamResponse, data: bytes) -> None:
        """Raises ConnectionError if the caller has left, or has stopped reading."""
        transport = self._request.transport
        if transport and len(data) < _NEVER_BLOCKS_BYTES and not transport.get_write_buffer_size():
            return await stream.write(data)  # with no timer, which costs more than the write
        began_s = time.monotonic()
        try:
            async with asyncio.timeout(self._settings.idle_timeout_s):
                await stream.write(data)
        except TimeoutError:
            raise ConnectionAbortedError from None
        self._blocked_s += time.monotonic() - began_s

    def _outgoing(self, choice: Choice) -> Outgoing:
        asked, given = self._asked, self._request.headers
        passed = {name: value for name in _PASSED_UP if (value := given.get(name)) and value.isascii()}
        if self._span:
            passed = self._span.headers(passed)
        return outgoing(asked.policy, asked.route, asked.api, asked.body, choice, passed)

    def _completion(
        self, identity: dict[str, Any], status: Status, http: HttpCall, meter: Meter
    ) -> Completion:
        usage, lease = meter.usage(), self._decision["lease"]
        reserved = lease.get("likely_output_tokens", lease["output_tokens"])
        # Most events hold a token or more. So a long reply whose count never comes still costs more than was reserved.
        written = meter.event_count
        # The events that open and close a stream hold none, so the count must not pass the call's own limit.
        if limit := self._decision.get("max_output_tokens"):
            written = min(written, limit * self._asked.fields.get("n", 1))
        if usage.get("output_tokens") is None and status in ("ok", "cancelled") and written > reserved:
            usage["output_tokens"] = written
        times = {"time": time.time(), "ttft_ms": self._ttft_ms}
        if self._blocked_s >= _SLOW_READER_S:
            times["duration_ms"] = None
        return http.completion(status, **identity, **usage, **times)

    def _passed_down(self, http: HttpCall) -> dict[str, str]:
        passed = {
            name: value for name in _PASSED_DOWN if (value := http.headers.get(name)) and value.isascii()
        }
        return passed | self._headers

    def _pass_on_error(self, http: HttpCall, meter: Meter) -> web.Response:
        """The caller's own fault, which no other deployment would see differently."""
        if meter.error_event:
            return web.json_response(meter.error_event, status=400, headers=self._headers)
        if not http.error_body or not http.http_status:
            raise Refused(400, "invalid_request", "The provider turned the request down.")
        status = http.http_status if http.http_status < 500 else 400
        return web.Response(status=status, body=http.error_body, headers=self._passed_down(http))

    async def _break_off(self, stream: web.StreamResponse, failure: CallFailed) -> web.StreamResponse:
        """An SDK raises on the event. Any other client sees a body that never ends properly."""
        if failure.problem != "error_event":  # the provider's own has been relayed
            refusal = Refused(502, failure.problem, f"The model's stream broke off ({failure.problem}).")
            with suppress(ConnectionError):
                await self._write(stream, refusal.event(self._asked.api))
        if self._request.transport is not None:
            self._request.transport.close()
        return stream


def _refusal_after(
    failures: list[tuple[CallFailed, HttpCall]], has_others: bool, limits: list[str], room_in_s: float
) -> Refused:
    """A provider's own words are left out, since they can quote our key or name our account.

    `has_others` says that a later call may get a deployment that this one did not try. `limits` kept the call from
    other deployments, the first of which has room after `room_in_s`.
    """
    problems = [failure.problem for failure, _ in failures]
    message = f"No deployment could serve the call: {', '.join(problems or limits)}."
    if problems and limits:
        message += f" The route's other deployments are at a limit: {', '.join(limits)}."
    throttled = [http for failure, http in failures if failure.status in THROTTLES]
    waits_s = [RateHeaders(http.rate_headers(), time.time()).retry_after_s() for http in throttled]
    if len(throttled) == len(failures) or room_in_s < inf:
        wait_s = min(
            room_in_s, min(filter(None, waits_s), default=1) if throttled or room_in_s == inf else inf
        )
        limit = "tenant_budget" if limits == ["tenant_budget"] else "throttled"
        return Refused(
            429, problems[0] if 0 < len(throttled) == len(failures) else limit, message, 1000 * wait_s
        )
    if len(set(problems)) == 1 and (status := {"timeout": 504, "api_not_served": 404}.get(problems[0])):
        return Refused(status, problems[0], message)
    return Refused(
        502, problems[-1], message, is_lasting=not has_others and _MISCONFIGURED.issuperset(problems)
    )
