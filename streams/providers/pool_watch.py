"""Keeps looking up the pools' records and reading the servers' queues, beside the routing path."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from urllib.parse import urlsplit

from selector import Engine, Policy
from selector.model.addresses import DnsRecord
from selector.model.specs import Deployment
from selector.tables.deployments import DeploymentState
from streams.logs import is_worth_logging
from streams.providers.http import ProviderClient
from streams.providers.queue_metrics import NoReading, read_calls

log = logging.getLogger(__name__)

_LOOK_S = 0.25
_FIRST_LOOKUP_S = 4.0


class PoolWatch:
    """Owns a task for each pool and for each server whose queue is read, so a hung one delays no other.

    It follows the policy in force. Without an engine it only keeps the client's lookups fresh.
    """

    def __init__(
        self,
        client: ProviderClient,
        policy: Callable[[], Policy],
        engine: Engine | None = None,
        reads_queues: bool = False,
    ) -> None:
        self._client, self._policy, self._engine = client, policy, engine
        self._reads_queues = reads_queues
        self._lookups: list[asyncio.Task[None]] = []
        self._readers: dict[DeploymentState, asyncio.Task[None]] = {}
        self._problems: dict[str, str | None] = {}  # by backend, what the log last said of its record

    async def look_up_all(self) -> None:
        """Call before serving, so that the first decisions, and a checkpoint's rows, find their replicas."""
        if lookups := [asyncio.create_task(self._look_up(*pool)) for pool in _pools(self._policy())]:
            await asyncio.wait(lookups, timeout=_FIRST_LOOKUP_S)

    async def run(self) -> None:
        policy: object = None
        models: object = None
        async with asyncio.TaskGroup() as tasks:
            while True:
                if policy is not self._policy():
                    policy = self._policy()
                    self._follow_records(tasks)
                # The tables get new rows of models with each reload, and with each change of a pool.
                if self._engine and self._reads_queues and models is not self._engine.tables.models:
                    models = self._engine.tables.models
                    self._follow_queues(self._engine, tasks)
                await asyncio.sleep(_LOOK_S)

    def _follow_records(self, tasks: asyncio.TaskGroup) -> None:
        for task in self._lookups:
            task.cancel()
        pools = _pools(self._policy())
        self._client.replicas.keep({record for _, _, record in pools})
        labels = {f"{model}/{backend.name}" for model, backend, _ in pools}
        self._problems = {label: problem for label, problem in self._problems.items() if label in labels}
        self._lookups = [tasks.create_task(self._keep_looking_up(*pool)) for pool in pools]

    async def _keep_looking_up(self, model: str, backend: Deployment, record: DnsRecord) -> None:
        assert backend.discovery
        while True:
            await self._look_up(model, backend, record)
            await asyncio.sleep(backend.discovery.refresh_s)

    async def _look_up(self, model: str, backend: Deployment, record: DnsRecord) -> None:
        assert backend.discovery
        answer = await self._client.replicas.look_up(record)
        if (model, backend, record) not in _pools(self._policy()):
            return  # a reload came in between
        if self._engine:
            self._engine.observe_replicas(model, backend.name, answer.addresses, time.time())
        count, limit = len(answer.addresses), backend.discovery.max_replicas
        problem = None
        if answer.problem:
            kept = f"It keeps its last {min(count, limit)}." if count else "It has none yet."
            problem = f"The lookup of its replicas failed with {answer.problem}. {kept}"
        elif count > limit:
            problem = f"Its record has {count} addresses, and only max_replicas, {limit}, are used."
        label = f"{model}/{backend.name}"
        if problem and problem != self._problems.get(label):
            log.warning("%s: %s", label, problem)
        elif not problem and self._problems.get(label, "not looked up") is not None:
            log.info("%s: Its record was found. Replicas: %d.", label, count)
        self._problems[label] = problem

    def _follow_queues(self, engine: Engine, tasks: asyncio.TaskGroup) -> None:
        wanted = {
            state: name
            for name, model in engine.tables.models.items()
            for state in model.deployments.values()
            if _has_readable_queue(state.spec)
        }
        for state in self._readers.keys() - wanted.keys():
            self._readers.pop(state).cancel()
        for state, model in wanted.items():
            if state not in self._readers or self._readers[state].done():
                self._readers[state] = tasks.create_task(self._keep_reading(engine, model, state))

    async def _keep_reading(self, engine: Engine, model: str, state: DeploymentState) -> None:
        failures = 0
        while _has_readable_queue(spec := state.spec) and spec.queue_metrics:
            began_s, inflight = time.monotonic(), state.inflight
            try:
                calls = await self._read(spec)
            except NoReading as problem:
                if is_worth_logging(failures := failures + 1):
                    log.warning("%s: Its queue metrics cannot be read: %s.", state.label, problem)
            else:
                failures = 0
                engine.observe_queue(model, spec.name, calls, time.time(), inflight)
            # The jitter keeps a pool's readings from all arriving in one turn of the loop.
            interval_s = spec.queue_metrics.interval_s * random.uniform(0.8, 1)
            await asyncio.sleep(max(interval_s / 10, began_s + interval_s - time.monotonic()))

    async def _read(self, spec: Deployment) -> int:
        assert spec.address and spec.queue_metrics
        parts = urlsplit(spec.address.base_url)
        url = f"{parts.scheme}://{parts.netloc}{spec.queue_metrics.path}"
        destination = await self._client.replicas.destination(spec, spec.name, url, spec.address.headers)
        if destination is None:
            raise NoReading("the replica is no longer in its record")
        return await read_calls(self._client.session, destination, spec.queue_metrics.max_age_s)


def _pools(policy: Policy) -> list[tuple[str, Deployment, DnsRecord]]:
    return [
        (model.name, spec, spec.discovery.record)
        for model in policy.models.values()
        for spec in model.deployments
        if spec.enabled and spec.discovery and spec.discovery.record
    ]


def _has_readable_queue(spec: Deployment) -> bool:
    """A pool that has not been looked up yet is no one server."""
    is_one_server = spec.replica_of or not (spec.discovery and spec.discovery.record)
    return bool(spec.queue_metrics and spec.address and is_one_server and not spec.is_draining)
