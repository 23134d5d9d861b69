"""This process's own lookups of the pools' DNS records, and the way to one replica.

A decision only names a replica. It is called only if a lookup made here gave its address, so nobody who can write a
decision or a job can have a backend's key sent elsewhere.
"""

import asyncio
import random
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from yarl import URL

from selector.model.addresses import DnsRecord
from selector.model.specs import REPLICA_MARK, Deployment
from selector.tables.replicas import usable_addresses

_LOOKUP_S = 3.0
_NAMESERVER_S = 1.0
# A call to a replica that is not known here waits this long for a lookup, unless one has only just ended.
_CATCH_UP_S = 1.0
_MIN_GAP_S = 0.05


class Destination(NamedTuple):
    url: str
    headers: Mapping[str, str]
    tls_name: str | None = None  # where the URL has an address in the host's place


@dataclass(slots=True)
class Answer:
    """The last addresses that a record had. A lookup that fails or is empty leaves them, and sets `problem`."""

    addresses: tuple[str, ...] = ()
    problem: str | None = None
    ended_s: float = -inf
    lookup: asyncio.Task[None] | None = None


class Replicas:
    """Owns an answer for each record. One record has at most one lookup under way."""

    def __init__(self) -> None:
        self._answers: dict[DnsRecord, Answer] = {}

    def keep(self, records: Collection[DnsRecord]) -> None:
        self._answers = {record: answer for record, answer in self._answers.items() if record in records}

    async def look_up(self, record: DnsRecord, wait_s: float | None = None) -> Answer:
        answer = self._answers.setdefault(record, Answer())
        if answer.lookup is None or answer.lookup.done():
            answer.lookup = asyncio.create_task(_refresh(answer, record))
        await asyncio.wait([answer.lookup], timeout=wait_s)
        return answer

    async def destination(
        self, backend: Deployment, deployment: str, url: str, headers: Mapping[str, str]
    ) -> Destination | None:
        """None for a replica that is not in the record. The backend's own name stands for any of its replicas."""
        if backend.discovery is None:
            return Destination(url, headers)
        is_any = deployment == (backend.replica_of or backend.name)
        if (record := backend.discovery.record) is None:
            return Destination(url, headers) if is_any else None
        wanted = None if is_any else deployment.rpartition(REPLICA_MARK)[2]
        answer = self._answers.get(record) or Answer()
        if (address := _pick(answer, wanted)) is None and time.monotonic() >= answer.ended_s + _MIN_GAP_S:
            address = _pick(await self.look_up(record, _CATCH_UP_S), wanted)
        if address is None:
            return None
        named = URL(url)
        host = (named.raw_host or "").rstrip(".")
        authority = host if named.is_default_port() else f"{host}:{named.port}"
        tls_name = host if named.scheme == "https" else None
        return Destination(str(named.with_host(address)), {"host": authority, **headers}, tls_name)


def _pick(answer: Answer, wanted: str | None) -> str | None:
    if wanted is None:
        return random.choice(answer.addresses) if answer.addresses else None
    return wanted if wanted in answer.addresses else None


async def _refresh(answer: Answer, record: DnsRecord) -> None:
    from dns.exception import DNSException  # here, so that a policy without pools never loads the library

    try:
        found = tuple(usable_addresses(await _resolve(record)))
        answer.addresses, answer.problem = found or answer.addresses, None if found else "NoAnswer"
    except (DNSException, OSError, EOFError, ValueError) as error:
        answer.problem = type(error).__name__  # its text would hold the record's name
    answer.ended_s = time.monotonic()


async def _resolve(record: DnsRecord) -> list[str]:
    """`auto` never takes both families, or a server with an address in each would count as two replicas."""
    from dns.asyncresolver import Resolver
    from dns.nameserver import Do53Nameserver

    uses_system = not record.nameservers
    resolver = Resolver(configure=uses_system)
    resolver.timeout, resolver.lifetime = _NAMESERVER_S, _LOOKUP_S
    if not uses_system:
        resolver.nameservers = [Do53Nameserver(*each) for each in record.nameservers]
    for kind in {"auto": ("A", "AAAA"), "ipv4": ("A",), "ipv6": ("AAAA",)}[record.family]:
        reply = await resolver.resolve(record.host, kind, search=uses_system, raise_on_no_answer=False)
        if reply.rrset:
            return [each.to_text() for each in reply.rrset]
    return []
