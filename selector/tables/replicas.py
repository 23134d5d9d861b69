"""The replicas of the backends that name a DNS record, each of which is a deployment of its own.

Until its first lookup a backend is one deployment under its own name, which then drains as a replica does.
"""

from collections.abc import Iterable, Iterator, MutableMapping
from dataclasses import dataclass, field, replace
from ipaddress import ip_address
from math import inf
from typing import Any, Protocol, runtime_checkable

from selector.model.addresses import DnsRecord
from selector.model.specs import REPLICA_MARK, Deployment, Model, Target
from selector.tables.state import TableLayout, Tables

# A replica that left keeps its row for this long even if it is idle, since a fallback chain may still name it.
MIN_DRAIN_S = 10.0
_OWN_NAME = ""  # in place of an address, for the backend as one deployment


@runtime_checkable
class _KeptByLabel(Protocol):
    """An estimator with a row for each deployment."""

    by_deployment: MutableMapping[str, Any]


@dataclass(slots=True)
class _Pool:
    record: DnsRecord | None
    # By address: when each member joined, and when each that is draining left, the earliest first.
    joined_s: dict[str, float] = field(default_factory=lambda: {_OWN_NAME: -inf})
    left_s: dict[str, float] = field(default_factory=dict)

    def set_members(self, addresses: list[str], now_s: float) -> None:
        # The replicas of a first lookup may have been serving for days, and have no warm ones beside them.
        new_s = -inf if _OWN_NAME in self.joined_s else now_s
        self.left_s |= dict.fromkeys(self.joined_s, now_s)
        self.joined_s = {address: self.joined_s.get(address, new_s) for address in addresses}
        for address in addresses:
            self.left_s.pop(address, None)


def replica_name(backend: str, address: str) -> str:
    return f"{backend}{REPLICA_MARK}{address}" if address else backend


def usable_addresses(addresses: Iterable[str]) -> list[str]:
    """Each once, in its shortest spelling and in order. Raises ValueError for what is no IP address."""
    usable = {each for each in map(ip_address, addresses) if not (each.is_unspecified or each.is_multicast)}
    return [str(each) for each in sorted(usable, key=lambda each: (each.version, int(each)))]


class ReplicaTable:
    """Owns each pool's members: at most `max_replicas` that serve, and as many that drain."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._pools: dict[tuple[str, str], _Pool] = {}  # by model and backend

    def update(self, model: str, backend: Deployment, addresses: Iterable[str]) -> bool:
        """Take in a lookup, and forget the replicas that have drained. True if the tables must be fitted again."""
        if backend.discovery is None or not (found := usable_addresses(addresses)):
            return False
        now_s, limit = self._tables.now_s, backend.discovery.max_replicas
        pool = self._pools.setdefault((model, backend.name), _Pool(backend.discovery.record))
        before = set(pool.joined_s), set(pool.left_s)
        # Where there are too many, those that already serve keep their places.
        kept = set(sorted(found, key=lambda address: address not in pool.joined_s)[:limit])
        pool.set_members([address for address in found if address in kept], now_s)
        draining = [
            (address, left_s)
            for address, left_s in pool.left_s.items()
            if (address != _OWN_NAME and now_s < left_s + MIN_DRAIN_S)
            or self._is_busy(model, replica_name(backend.name, address))
        ]
        pool.left_s = dict(draining[-limit:])
        return before != (set(pool.joined_s), set(pool.left_s))

    def _is_busy(self, model: str, deployment: str) -> bool:
        state = self._tables.deployment(Target(model, deployment, None, None))
        return state is not None and state.inflight > 0

    def fit_tables(self, layout: TableLayout) -> None:
        """Fit the tables to a policy, with each pool's replicas in its backend's place."""
        self._keep_pools_of(layout)
        models = {
            name: replace(model, deployments=tuple(self._deployments(model)))
            for name, model in layout.models.items()
        }
        self._tables.adopt(layout._replace(models=models) if self._pools else layout)
        for (name, backend), pool in self._pools.items():
            model = self._tables.models[name]
            for address, joined_s in pool.joined_s.items():
                state = model.deployments[replica_name(backend, address)]
                state.joined_s = joined_s
                if discovery := state.spec.discovery:
                    model.warm_from_s = max(model.warm_from_s, joined_s + discovery.slow_start_s)
        if self._pools:
            self._drop_rows_of_the_gone()

    def _keep_pools_of(self, layout: TableLayout) -> None:
        earlier, self._pools = self._pools, {}
        for model in layout.models.values():
            for spec in model.deployments:
                if spec.discovery and (pool := earlier.get((model.name, spec.name))):
                    self._pools[model.name, spec.name] = pool
                    if pool.record != spec.discovery.record:  # its members are another record's
                        pool.record = spec.discovery.record
                        pool.set_members([_OWN_NAME], self._tables.now_s)

    def _deployments(self, model: Model) -> Iterator[Deployment]:
        for spec in model.deployments:
            if (pool := self._pools.get((model.name, spec.name))) is None:
                yield spec
                continue
            for address in (*pool.joined_s, *pool.left_s):
                yield replace(
                    spec,
                    name=replica_name(spec.name, address),
                    upstream=spec.upstream and replica_name(spec.upstream, address),
                    replica_of=spec.name if address else None,
                    is_draining=address in pool.left_s,
                )

    def _drop_rows_of_the_gone(self) -> None:
        """A policy bounds the other tables by its names, but a pool's names never stop changing."""
        tables = self._tables
        states = [state for model in tables.models.values() for state in model.deployments.values()]
        for targets in tables.latency.by_model.values():
            for target, by_metric in list(targets.items()):
                # Its samples speak for the model until they leave the window.
                if tables.deployment(target) is None and not any(series.slices for series in by_metric):
                    del targets[target]
        labels = {state.label for state in states}
        for estimator in tables.estimators.values():
            if isinstance(estimator, _KeptByLabel):
                for label in estimator.by_deployment.keys() - labels:
                    del estimator.by_deployment[label]
        accounts, in_use = tables.ledger.accounts.by_name, {state.account for state in states}
        for name, account in list(accounts.items()):
            if (
                REPLICA_MARK in name
                and name.startswith(("deployment:", "upstream:"))
                and account not in in_use
            ):
                account.advance(tables.now_s)
                # One that is in use may be a replica's that a peer has found first.
                if not (account.calls.total or account.requests.total or account.tokens.total):
                    del accounts[name]
