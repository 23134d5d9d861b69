"""One POST to a provider: how long it took, and whose fault it was if it failed."""

import asyncio
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import Any, Self

import aiohttp

from selector.model.bounded import BoundedDict
from selector.model.error_details import MAX_ERROR_BODY_BYTES, ErrorDetails, details_of_body
from selector.model.events import Completion
from selector.model.failures import Status, classify, report_fields
from selector.model.rate_headers import about_limits
from selector.model.specs import Deployment
from streams.providers.replicas import Replicas

UNKNOWN_REPLICA = "unknown_replica"
_MAX_RATE_HEADERS = 32
_MAX_DEPLOYMENTS = 4096
_ERROR_BODY_WAIT_S = 1.0
_CONNECT_S = 10.0
# Below the 5 s after which vLLM and llama.cpp close an idle connection, so that a call never races with that.
_KEEP_ALIVE_S = 4.0
_ERROR_CODE = re.compile(r"[A-Za-z][A-Za-z_.]{0,63}")


class CallFailed(Exception):
    """`status` is what the health tables should count, and `problem` may be more exact."""

    def __init__(self, status: Status, problem: str | None = None) -> None:
        super().__init__(status)
        self.status, self.problem = status, problem or status


class ProviderClient:
    """Owns the connections. Their number has no limit, since time spent queueing for one would count as the model's."""

    async def __aenter__(self) -> Self:
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_S),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_S),
            trust_env=False,
        )
        self.replicas = Replicas()
        # By model, deployment and effort, the parameters of a job's calls that have been refused.
        self.refused: BoundedDict[tuple[object, ...], frozenset[str]] = BoundedDict(_MAX_DEPLOYMENTS)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.session.close()


class HttpCall:
    """Its methods raise CallFailed, and what it has learnt outlives their cancellation. Always `close` it."""

    def __init__(self) -> None:
        self.http_status: int | None = None
        self.headers: Mapping[str, str] = {}
        self.error_body = b""
        self.error = ErrorDetails()
        self._response: aiohttp.ClientResponse | None = None
        self._began_s = time.monotonic()
        self._ended_s: float | None = None

    async def send(
        self,
        client: ProviderClient,
        url: str,
        headers: Mapping[str, str],
        data: bytes,
        tls_name: str | None = None,
    ) -> None:
        """Returns once a successful reply has begun."""
        try:
            response = await client.session.post(
                url, data=data, headers=headers, allow_redirects=False, server_hostname=tls_name
            )
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            raise CallFailed("disconnected", "unreachable") from None
        except (aiohttp.ClientError, OSError):
            raise CallFailed("disconnected") from None
        except ValueError:  # such as a URL with a password beside an Authorization header
            raise CallFailed("client_error", "not_sendable") from None
        self._response, self.headers = response, response.headers
        self.http_status = min(max(response.status, 100), 599)
        if self.http_status >= 400:
            raise CallFailed(await self._blame())
        if self.http_status >= 300:
            raise CallFailed("server_error", "redirected")

    async def send_to(
        self,
        client: ProviderClient,
        backend: Deployment,
        deployment: str,
        url: str,
        headers: Mapping[str, str],
        data: bytes,
    ) -> None:
        """As `send`, for a backend that may be a pool. A replica that was not called is not to blame."""
        if (found := await client.replicas.destination(backend, deployment, url, headers)) is None:
            raise CallFailed("cancelled", UNKNOWN_REPLICA)
        await self.send(client, found.url, found.headers, data, found.tls_name)

    async def _blame(self) -> Status:
        """A body that is slow, broken or too long leaves the HTTP status to decide."""
        with suppress(CallFailed, TimeoutError):
            async with asyncio.timeout(_ERROR_BODY_WAIT_S):
                self.error_body = await self.read(MAX_ERROR_BODY_BYTES)
        self.error = details_of_body(self.error_body)
        # Bedrock names its errors in a header, with an address after the colon.
        names = (*self.error.names, self.headers.get("x-amzn-errortype", "").partition(":")[0])
        return classify(self.http_status, names, self.error.message)

    async def chunk(self) -> bytes:
        """What has arrived of the reply. Empty at its end."""
        assert self._response is not None
        try:
            return await self._response.content.readany()
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
            raise CallFailed("disconnected") from None

    def has_ended(self) -> bool:
        return self._response is not None and self._response.content.at_eof()

    async def read(self, max_bytes: int) -> bytes:
        chunks, size = [], 0
        while chunk := await self.chunk():
            chunks.append(chunk)
            if (size := size + len(chunk)) > max_bytes:
                raise CallFailed("server_error", "too_large")
        return b"".join(chunks)

    def close(self) -> None:
        """A reply that has not ended loses its connection, which is how a provider learns to stop."""
        self._ended_s = self._ended_s or time.monotonic()
        if self._response is not None:
            self._response.release()

    def elapsed_ms(self) -> float:
        return ((self._ended_s or time.monotonic()) - self._began_s) * 1000

    def rate_headers(self) -> dict[str, Any]:
        limits = islice(about_limits(self.headers).items(), _MAX_RATE_HEADERS)
        return {name.lower(): value[:64] for name, value in limits if (name + value).isascii()}

    def completion(self, status: Status, **fields: Any) -> Completion:
        """The report of this call. `fields` say which call it was, and what it used."""
        measured: dict[str, Any] = {"duration_ms": self.elapsed_ms(), "headers": self.rate_headers() or None}
        outcome = report_fields(status, self.http_status)
        if status == "client_error":
            outcome["error_code"] = status
        return Completion(**measured | outcome | fields)

    def error_code(self) -> str | None:
        """The provider's name for the error, if it has the look of a name and so is no prompt or key."""
        names = (name for name in self.error.names if isinstance(name, str))
        return next(filter(_ERROR_CODE.fullmatch, names), None)
