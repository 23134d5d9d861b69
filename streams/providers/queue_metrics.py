"""One reading of a model server's own count of its calls, from its Prometheus text."""

import asyncio
from collections.abc import Iterator

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from streams.providers.replicas import Destination

MAX_METRICS_BYTES = 4 * 2**20
MAX_READ_S = 10.0
_MAX_SERIES = 256  # of one gauge
_MAX_LINE_BYTES = 1024
_MAX_CALLS = 10**9
# Each server's gauges of running and of waiting calls.
_GAUGES = (
    ("llamacpp:requests_processing", "llamacpp:requests_deferred"),
    ("vllm:num_requests_running", "vllm:num_requests_waiting"),
    ("sglang:num_running_reqs", "sglang:num_queue_reqs"),
)


class NoReading(Exception):
    """Its text says why, and holds nothing that the server sent and no address."""


async def read_calls(session: aiohttp.ClientSession, destination: Destination, timeout_s: float) -> int:
    """Raises NoReading."""
    timeout_s, body = min(timeout_s, MAX_READ_S), bytearray()
    try:
        async with (
            asyncio.timeout(timeout_s),
            session.get(
                destination.url,
                headers={**destination.headers, "accept": "text/plain", "accept-encoding": "identity"},
                server_hostname=destination.tls_name,
                allow_redirects=False,
                auto_decompress=False,
            ) as response,
        ):
            if response.status != 200:
                raise NoReading(f"the server answered with HTTP status {response.status}")
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > MAX_METRICS_BYTES:
                    raise NoReading(f"the page is larger than {MAX_METRICS_BYTES // 2**20} MiB")
    except TimeoutError:
        raise NoReading(f"the server did not answer within {timeout_s:g} s") from None
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError) as error:
        raise NoReading(f"the request failed with {type(error).__name__}") from None
    return calls_in(bytes(body))


def calls_in(page: bytes) -> int:
    """Running plus waiting, over all the server's engines and models. Raises NoReading."""
    page = b"\n" + page.removeprefix(b"\xef\xbb\xbf")
    for running, waiting in _GAUGES:
        if (first := _values(page, running)) and (second := _values(page, waiting)):
            return round(sum(first) + sum(second))
    raise NoReading("the page lacks the queue gauges of llama.cpp, vLLM and SGLang")


def _values(page: bytes, gauge: str) -> list[float]:
    lines = list(_lines_of(page, gauge))
    try:
        families = list(text_string_to_metric_families(b"\n".join(lines).decode()))
    except Exception:  # the parser raises several kinds for a broken line
        raise NoReading(f"{gauge} is not in Prometheus's text format") from None
    # SGLang repeats its total, broken down under the label `priority`.
    values = [each.value for family in families for each in family.samples if not each.labels.get("priority")]
    if not all(0 <= value <= _MAX_CALLS for value in values):
        raise NoReading(f"{gauge} is not a count")
    return values


def _lines_of(page: bytes, gauge: str) -> Iterator[bytes]:
    """A page is mostly histograms, and parsing those too would hold up the event loop that routes."""
    count = 0
    for after_name in "{ \t":
        start, end = f"\n{gauge}{after_name}".encode(), 0
        while (at := page.find(start, end)) >= 0:
            end = page.find(b"\n", at + 1)
            end, count = len(page) if end < 0 else end, count + 1
            if count > _MAX_SERIES or end - at > _MAX_LINE_BYTES:
                raise NoReading(f"{gauge} has too many series, or too long a line")
            yield page[at:end].strip()
