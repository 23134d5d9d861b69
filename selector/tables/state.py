"""All of a process's tables, and how time and reports change them."""

from dataclasses import dataclass, field
from typing import Literal

from selector.events import Completion, Started
from selector.policy import Deployment, Policy, Target
from selector.tables.latency import LatencyTable, Percentiles
from selector.tables.leases import Finished, Lease, LeaseTable, lease_key

# What became of a report. `unmatched` had no lease here; `unattributed` names no model that we know.
Outcome = Literal["applied", "duplicate", "unmatched", "unattributed"]
# Stands for every effort and LoRA that no route uses, so that reports cannot grow the tables.
_OTHER_VARIANT = "*"


@dataclass(slots=True, eq=False)
class DeploymentState:
    spec: Deployment
    latency: Percentiles
    inflight: int = 0


@dataclass(slots=True, eq=False)
class ModelState:
    deployments: dict[str, DeploymentState] = field(default_factory=dict)
    variants: set[tuple[str | None, str | None]] = field(default_factory=lambda: {(None, None)})
    inflight: int = 0


class Tables:
    def __init__(self, policy: Policy, run_id: str) -> None:
        self.now_s = 0.0
        self.newest_report_s: float | None = None
        self.latency = LatencyTable(policy.telemetry, run_id)
        self.leases = LeaseTable(policy.telemetry.lease_s, self._count)
        self.models: dict[str, ModelState] = {}
        self._leases_due_s = 0.0
        for model in policy.models.values():
            state = self.models[model.name] = ModelState()
            for spec in model.deployments:
                view = self.latency.view(model.name, deployment=spec.name)
                state.deployments[spec.name] = DeploymentState(spec, view)
        for route in policy.routes.values():
            for candidate in route.candidates:
                self.models[candidate.model.name].variants.add((candidate.effort, candidate.lora))

    def advance(self, now_s: float) -> float:
        """Move the clock, never back, and return it. Many small steps end as one large step does."""
        if now_s > self.now_s:
            self.now_s = now_s
            self.latency.expire(now_s)
            if now_s >= self._leases_due_s:
                self._leases_due_s = self.leases.expire(now_s)
        return self.now_s

    def start(self, event: Started, partition: int) -> Outcome:
        key = lease_key(event.request_id, event.attempt)
        self._supersede(event)
        lease = self.leases.open.get(key)
        target = self._attribute(event, lease.target if lease else None)
        if target is None:
            return "unattributed"
        if lease is not None and lease.target == target:
            return "duplicate"
        return (
            "applied" if self.leases.take(key, Lease(target, partition, self.now_s, False)) else "duplicate"
        )

    def complete(self, event: Completion, at_s: float, partition: int) -> Outcome:
        key = lease_key(event.request_id, event.attempt)
        leases = self.leases
        known: Lease | Finished | None = leases.release(key, self.now_s, reported=True)
        if known is None:
            known = leases.finished.get(key)
            if known is not None and known.reported:
                return "duplicate"
            entry = known or Finished(None, partition, self.now_s, False, False)
            leases.remember(key, entry._replace(reported=True))
        if event.attempt:
            self._supersede(event)
        if self.newest_report_s is None or at_s > self.newest_report_s:
            self.newest_report_s = at_s
        target = self._attribute(event, known.target if known else None)
        if target is None:
            return "unattributed"
        if event.outcome() == "ok":
            self.latency.add(target, event.latencies_ms(), at_s, self.now_s)
        return "applied" if known else "unmatched"

    def _supersede(self, event: Started | Completion) -> None:
        for attempt in range(event.attempt or 0):
            self.leases.release(lease_key(event.request_id, attempt), self.now_s)

    def _attribute(self, event: Started | Completion, leased: Target | None) -> Target | None:
        """The target that a report is about. The lease fills in only what it can know."""
        name, deployment, effort, lora = (
            event.model,
            event.deployment,
            event.reasoning_effort,
            event.lora_name,
        )
        if leased is not None and name in (None, leased.model):
            name, deployment = leased.model, deployment or leased.deployment
            effort, lora = effort or leased.effort, lora or leased.lora
        model = self.models.get(name) if name else None
        if name is None or model is None:
            return None
        if deployment not in model.deployments:
            only_one = deployment is None and len(model.deployments) == 1
            deployment = next(iter(model.deployments)) if only_one else None
        if (effort, lora) not in model.variants:
            effort, lora = _OTHER_VARIANT, None
        # Reusing the lease's object keeps a hundred thousand entries from each holding a copy.
        fields = (name, deployment, effort, lora)
        return leased if fields == leased else Target(*fields)

    def _count(self, target: Target, change: int) -> None:
        if (model := self.models.get(target.model)) is not None:
            model.inflight += change
            if (deployment := model.deployments.get(target.deployment or "")) is not None:
                deployment.inflight += change
