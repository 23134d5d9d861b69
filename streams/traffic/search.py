"""Finds one request's decision."""

from typing import Any

import orjson

from streams.log_reader import LogReader, places_of
from streams.settings import Cluster
from streams.traffic.table import open_input

_STRETCH = 20_000
_NEEDED = {"request_id", "status", "reason", "message", "telemetry", "policy_version"}


def _decision_of(data: bytes | None, request_id: str) -> dict[str, Any] | None:
    # Only a plain id is sure to be spelt the same by every JSON writer, so only that can be looked for in bytes.
    if not data or (
        request_id.replace("-", "").isalnum() and request_id.isascii() and request_id.encode() not in data
    ):
        return None
    try:
        found = orjson.loads(data.removeprefix(b"\xef\xbb\xbf"))
    except ValueError:
        return None
    return (
        found
        if isinstance(found, dict) and found.keys() >= _NEEDED and found["request_id"] == request_id
        else None
    )


def find_in_file(name: str, request_id: str) -> dict[str, Any] | None:
    with open_input(name) as file:
        return next(filter(None, (_decision_of(line, request_id) for line in file)), None)


async def find_on_topic(cluster: Cluster, request_id: str, since_s: float | None) -> dict[str, Any] | None:
    """From the newest records backwards, since that is where a decision in question usually is."""
    places = await places_of(cluster, cluster.topic("decisions"))
    async with cluster.consumer(fetch_max_wait_ms=5) as consumer:
        reader = LogReader(consumer)
        unread = await reader.between(places, since_s, None)
        while any(unread.values()):
            for place, offsets in unread.items():
                stretch, unread[place] = offsets[-_STRETCH:], offsets[:-_STRETCH]
                async for records in reader.read(place, stretch.start, stretch.stop):
                    if found := next(
                        filter(None, (_decision_of(record.value, request_id) for record in records)), None
                    ):
                        return found
    return None
