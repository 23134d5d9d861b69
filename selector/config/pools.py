"""A backend's `queue_metrics` and `dns` blocks. No message repeats an address."""

import re
from dataclasses import replace
from ipaddress import ip_address
from urllib.parse import urlsplit

from selector.config.access import AccessReader
from selector.config.schema import DnsKeys, ProviderModel, QueueMetricsKeys
from selector.model.addresses import DnsRecord
from selector.model.specs import REPLICA_MARK, Deployment, Discovery, Model, QueueMetrics
from selector.schema.diagnostics import Diagnostics
from selector.schema.section import KeyPath

_INTERVALS_UNTIL_STALE = 5
_DNS_PORT = 53
_MAX_POOL_NAME = (
    200  # a replica's name, which adds an address, must fit the 256 characters of an event's field
)
_HOST_NAME = re.compile(r"(?=.{1,254}$)([\w-]{1,63}\.)*[\w-]{1,63}\.?")


def with_pool_keys(
    model: Model, entry: ProviderModel, position: int, access: AccessReader, diagnostics: Diagnostics
) -> Model:
    specs = list(model.deployments)
    for n, backend in enumerate(entry.backend_refs):
        path: KeyPath = ("providers", "models", position, "backend_refs", n)
        if backend.queue_metrics:
            metrics = _queue_metrics(backend.queue_metrics, specs[n], (*path, "queue_metrics"), diagnostics)
            specs[n] = replace(specs[n], queue_metrics=metrics)
        if backend.dns:
            _check_name(specs[n].name, model, path, diagnostics)
            discovery = _discovery(backend.dns, access.host(path), (*path, "dns"), diagnostics)
            specs[n] = replace(specs[n], discovery=discovery)
    return replace(model, deployments=tuple(specs))


def _queue_metrics(
    keys: QueueMetricsKeys, spec: Deployment, path: KeyPath, diagnostics: Diagnostics
) -> QueueMetrics:
    max_age_s = keys.max_age_seconds or _INTERVALS_UNTIL_STALE * keys.interval_seconds
    if max_age_s <= keys.interval_seconds:
        diagnostics.fault((*path, "max_age_seconds"), "should be longer than interval_seconds")
    if spec.enabled and spec.address is None:
        diagnostics.warn(path, "is not read, because the backend's address or key is missing or unusable")
    return QueueMetrics(keys.interval_seconds, max_age_s, keys.path)


def _check_name(name: str, model: Model, path: KeyPath, diagnostics: Diagnostics) -> None:
    if len(name) > _MAX_POOL_NAME:
        diagnostics.fault((*path, "name"), f"should have at most {_MAX_POOL_NAME} characters beside dns")
    if any(spec.name.startswith(name + REPLICA_MARK) for spec in model.deployments):
        problem = (
            f"names its replicas {name}{REPLICA_MARK}ADDRESS, and another backend's name begins like that"
        )
        diagnostics.fault((*path, "dns"), problem)


def _discovery(keys: DnsKeys, host: str | None, path: KeyPath, diagnostics: Diagnostics) -> Discovery:
    nameservers = []
    for n, text in enumerate(keys.nameservers):
        try:
            nameservers.append(_nameserver(text))
        except ValueError:
            problem = "should be an IP address, with or without a port, such as 10.0.0.2:53 or [fd00::2]:53"
            diagnostics.fault((*path, "nameservers", n), problem)
    record = None
    if host and _HOST_NAME.fullmatch(host) and not _is_ip_address(host):
        record = DnsRecord(host, keys.family, tuple(nameservers))
    else:
        diagnostics.warn(
            path, "finds no replicas, because the backend's base_url or endpoint has no host name"
        )
    return Discovery(keys.refresh_seconds, keys.slow_start_seconds, keys.max_replicas, record)


def _nameserver(text: str) -> tuple[str, int]:
    if _is_ip_address(text):
        return text, _DNS_PORT
    parts = urlsplit(f"//{text}")
    if parts.netloc != text or parts.username is not None or parts.port == 0:
        raise ValueError
    return str(ip_address(parts.hostname or "")), parts.port or _DNS_PORT


def _is_ip_address(text: str) -> bool:
    try:
        ip_address(text)
    except ValueError:
        return False
    return True
