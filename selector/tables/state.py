"""All of a process's tables, and how time, picks and reports change them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import Literal, NamedTuple

from selector.model.events import MAX_ATTEMPT, Completion, Feedback, Started, Status
from selector.model.failures import FAILURES, THROTTLES
from selector.model.specs import Candidate, Model, Target, TelemetrySettings
from selector.model.tenants import Tenant
from selector.tables.affinity import AffinityTable, CachedPrefix
from selector.tables.deployments import NO_ROOM, CompletionFeed, DeploymentState, ModelState
from selector.tables.estimators import Checkpointed, Estimator
from selector.tables.feedback import FeedbackStore, UserScore
from selector.tables.latency import LatencyTable
from selector.tables.leases import Finished, Lease, LeaseEnd, LeaseTable, lease_key
from selector.tables.ledger import Ledger
from selector.tables.outcomes import OutcomeTable, RouteKey
from selector.tables.prefixes import PrefixTable
from selector.tables.sessions import SessionTable
from selector.tables.upstreams import join_upstreams

# What became of a report. `unmatched` had no lease here, but still counts if it names its model.
Outcome = Literal["applied", "duplicate", "unmatched", "unknown_model", "unused"]
# Stands for every effort and LoRA that no route uses, so that reports cannot grow the tables.
_OTHER_VARIANT = "*"
_MAX_NAMED = 1024  # targets, as reports spell them
_MAX_SEARCHED = 10_000  # leases, for a completion whose id is not ours


class TableLayout(NamedTuple):
    """What the tables need to know of a policy."""

    models: Mapping[str, Model]
    telemetry: TelemetrySettings
    candidates: Sequence[Candidate]
    estimator_kinds: Sequence[type[Estimator]]
    uses_feedback: bool
    tenants: Mapping[str, Tenant]
    has_cluster_limits: bool
    adapting: Mapping[RouteKey, frozenset[str]]  # the models of each route that learns from outcomes


class Tables:
    """Owns the engine's clock and all that it has learnt.

    The clock never goes back. Each in-flight count equals the open leases on its model or deployment, plus the
    peers' calls in fleet scope, and those to the same upstream under other names.
    Only names that the policy has get a row, so no report can grow a table.
    """

    def __init__(self, layout: TableLayout, run_id: str) -> None:
        self.now_s = 0.0
        self.feed = CompletionFeed(layout.telemetry)
        self.latency = LatencyTable(layout.telemetry, run_id)
        self.leases = LeaseTable(layout.telemetry.lease_s, self._opened, self._closed)
        self.ledger = Ledger()
        self.affinity = AffinityTable()
        self.prefixes = PrefixTable()
        self.sessions = SessionTable()
        self.models: dict[str, ModelState] = {}
        self.peer_inflight: Counter[Target] = Counter()
        self.estimators: dict[str, Estimator] = {}
        self.feedback: FeedbackStore | None = None
        self.outcomes: OutcomeTable | None = None
        self.has_queued_work = False
        self.runner_problem: str | None = None  # why no job would be run now
        self.adopt(layout)

    def adopt(self, layout: TableLayout) -> None:
        """Fit the tables to a policy, keeping all that is known about the models it still has."""
        for lease in self.leases.open.values():
            self._count(lease.target, -1, lease.partition)
        self.ledger.adopt(layout.models, layout.tenants, layout.telemetry.lease_s)
        self.feed.settings = self.latency.settings = layout.telemetry
        self.leases.lease_s = layout.telemetry.lease_s
        self._leases_due_s = 0.0
        self._named = lru_cache(_MAX_NAMED)(lambda *fields: self.known_target(Target(*fields)))
        self.latency.keep(layout.models.keys())
        earlier = {
            state.label: state for model in self.models.values() for state in model.deployments.values()
        }
        self.models = {name: ModelState() for name in layout.models}
        for name, model in layout.models.items():
            for spec in model.deployments:
                label = f"{name}/{spec.name}"
                view = self.latency.view(name, deployment=spec.name)
                state = earlier.get(label) or DeploymentState(label, spec, view, self.feed)
                state.spec, state.latency, state.inflight = spec, view, 0
                state.inflight_elsewhere, state.account, state.room_tokens = 0, None, NO_ROOM
                if layout.has_cluster_limits and spec.is_limited:
                    account = f"upstream:{spec.upstream}" if spec.upstream else f"deployment:{label}"
                    state.account = self.ledger.accounts.open(account, always=True)
                self.models[name].deployments[spec.name] = state
        join_upstreams(self.models.values())
        self.prefixes.keep(
            {each.label for model in self.models.values() for each in model.deployments.values()}
        )
        for model_state in self.models.values():
            for state in model_state.deployments.values():
                state.update_next_check(self.now_s)
        self.estimators = {
            kind.checkpoint_key: self.estimators.get(kind.checkpoint_key) or kind()
            for kind in layout.estimator_kinds
        }
        self.feedback = (self.feedback or FeedbackStore()) if layout.uses_feedback else None
        self.outcomes = (self.outcomes or OutcomeTable()) if layout.adapting else None
        if self.outcomes:
            self.outcomes.adapting = layout.adapting
        for candidate in layout.candidates:
            self.models[candidate.model.name].variants.add((candidate.effort, candidate.lora))
        for lease in self.leases.open.values():
            self._opened(lease)
        for target, count in self.peer_inflight.items():
            self._count(target, count)

    def keep(self, partitions: set[int]) -> None:
        """Drop the leases, sessions and charges of all other partitions."""
        for table in (self.leases, self.sessions, self.ledger):
            table.keep(partitions)

    def checkpointed(self) -> dict[str, Checkpointed]:
        """What the policy's algorithms have learnt, by its key in a checkpoint."""
        return {
            each.checkpoint_key: each
            for each in (*self.estimators.values(), self.feedback, self.outcomes)
            if each
        }

    def forget_room(self) -> None:
        """Call when an account, or this worker's share of it, has changed by anything but this engine's own calls."""
        for model in self.models.values():
            for state in model.deployments.values():
                state.room_tokens = NO_ROOM

    def count_peers(self, inflight: Counter[Target]) -> None:
        """Replace the part of the in-flight counts that other workers' calls make up."""
        for target in inflight.keys() | self.peer_inflight.keys():
            self._count(target, inflight[target] - self.peer_inflight[target])
        self.peer_inflight = inflight

    def advance(self, now_s: float) -> float:
        """Move the clock, never back, and return it. The result does not depend on how often this is called."""
        if now_s > self.now_s:
            self.now_s = self.ledger.accounts.now_s = now_s
            self.latency.expire(now_s)
            for estimator in self.estimators.values():
                estimator.advance(now_s)
            if now_s >= self._leases_due_s:
                self.expire_leases()
        return self.now_s

    def expire_leases(self) -> None:
        self._leases_due_s = self.leases.expire(self.now_s)

    def deployment(self, target: Target) -> DeploymentState | None:
        model = self.models.get(target.model)
        return model.deployments.get(target.deployment or "") if model else None

    def open_lease(self, key: str, lease: Lease, deployment: DeploymentState | None) -> bool:
        taken = self.leases.take(key, lease)
        if taken and deployment is not None:
            deployment.pick(lease)
            for estimator in self.estimators.values():
                estimator.picked(key, lease, deployment)
        return taken

    def start(self, event: Started, partition: int) -> Outcome:
        key = lease_key(event.request_id, event.attempt)
        inherited, earlier = self._supersede(event, partition), self.leases.open.get(key)
        target = self._attribute(event, earlier.target if earlier else None)
        if target is None:
            return "unknown_model" if event.model else "unmatched"
        if earlier is not None and earlier.target == target:
            return "duplicate"
        if earlier is not None:
            self._cancel_expected_reply(earlier, None)
        lease = earlier or inherited or Lease(target, partition, 0.0, False)
        lease = lease._replace(target=target, partition=partition, opened_s=self.now_s, answered=False)
        if event.route is not None and lease.route is None:
            lease = lease._replace(route=event.route)
        if not self.open_lease(key, lease, self.deployment(target)):
            return "duplicate"
        self.ledger.start(key, event, target, partition)
        return "applied"

    def complete(self, event: Completion, at_s: float, partition: int, learn: bool = True) -> Outcome:
        """Without `learn` it only closes the lease, because a checkpoint already holds its latency and health."""
        key, leases, status = lease_key(event.request_id, event.attempt), self.leases, event.outcome()
        charged_key: str | None = key
        lease = leases.release(key, self.now_s, "reported", status != "ok")
        known: Lease | Finished | None = lease
        if lease is None:
            known = leases.finished.get(key)
            if known is not None and known.reported:
                return "duplicate"
            leases.finished.put(
                key,
                known._replace(reported=True)
                if known
                else Finished(None, partition, self.now_s, False, True),
            )
            if event.foreign and known is None:
                oldest_key, lease = self._release_oldest(event)
                known = lease
                # That lease may be another call's, so a tenant's reservation for it stands.
                charged_key = self.ledger.unless_tenants(oldest_key) if oldest_key else key
        inherited = self._supersede(event, partition) if event.attempt else None
        self.feed.heard(at_s)
        target = self._attribute(event, known.target if known else None)
        deployment = self.deployment(target) if target else None
        if lease is not None and lease.target != target:
            self._cancel_expected_reply(lease, deployment)
        if self.ledger.is_in_use and charged_key:
            self.ledger.complete(charged_key, event, status, target, lease or inherited, partition, at_s)
        if target is None:
            return "unknown_model" if event.model or known else "unmatched"
        own_lease = lease if lease and lease.target == target else None
        if deployment and own_lease:
            deployment.correct(own_lease, event, learn)

        if status == "model_not_found" and deployment and "*" in deployment.spec.provider_model_id:
            status = "client_error"  # behind a wildcard it was the caller who named the model
        if learn and status == "ok":
            self.latency.add(target, event.latencies_ms(), at_s, self.now_s)
        if learn and deployment is not None:
            deployment.report(event, status, own_lease, at_s, self.now_s)
            for estimator in self.estimators.values():
                estimator.observe(key, event, status, deployment, at_s)
            if self.prefixes.calls:
                self.prefixes.ended(event, status, deployment.label, target.lora, at_s)
        if (
            inherited
            and status == "ok"
            and (failed := self.deployment(inherited.target))
            and failed is not deployment
        ):
            failed.health.reliability.served_elsewhere_s = at_s
        if (keyed := lease or inherited) and (keyed.affinity_key or keyed.session_key):
            self._update_keys(event, status, keyed, target, at_s)
        return "applied" if known or event.foreign or event.decided_by == "gateway" else "unmatched"

    def apply_feedback(self, event: Feedback, at_s: float) -> Outcome:
        """Without a `model`, feedback is about the request's last attempt."""
        feedback = self.feedback if event.score is not None or event.loser else None
        outcomes = self.outcomes if event.outcome else None
        if not (feedback or outcomes):
            return "unused"
        keys = (lease_key(event.request_id, attempt) for attempt in range(MAX_ATTEMPT, -1, -1))
        entries = (self.leases.open.get(key) or self.leases.finished.get(key) for key in keys)
        model = event.model or next((each.target.model for each in entries if each and each.target), None)
        if model is None:
            return "unmatched"
        if model not in self.models or event.loser == model or event.loser not in (None, *self.models):
            return "unknown_model"
        result: Outcome = outcomes.add(event, model) if outcomes else "unused"
        if feedback is None:
            return result
        rating = UserScore(model, 1.0 if event.score is None else event.score, at_s)
        is_new = feedback.add(event.request_id, event.user_id, rating, event.loser)
        return "applied" if is_new or result == "applied" else "duplicate"

    def _release_oldest(self, event: Completion) -> tuple[str, Lease] | tuple[None, None]:
        """Which of a deployment's calls has ended is unknown, but closing any makes its count right."""
        for key, lease in islice(self.leases.open.items(), _MAX_SEARCHED):
            if lease.target.model == event.model and event.deployment in (None, lease.target.deployment):
                self.leases.release(key, self.now_s, "dropped")
                return key, lease._replace(affinity_key=None, session_key=None)
        return None, None

    def _cancel_expected_reply(self, lease: Lease, called: DeploymentState | None) -> None:
        """If the caller went to another deployment, the leased one must not be suspected for its silence."""
        if (leased := self.deployment(lease.target)) is not None and leased is not called:
            leased.health.end_call(answered=False)

    def _update_keys(
        self, event: Completion, status: Status, lease: Lease, target: Target, at_s: float
    ) -> None:
        failed = status in FAILURES or status in THROTTLES
        input_tokens = event.input_tokens or lease.input_tokens
        if lease.affinity_key and target.deployment and (failed or status == "ok"):
            cached_tokens = None if failed else event.cached_tokens or input_tokens
            self.affinity.record(
                lease.affinity_key, CachedPrefix(target.model, target.deployment, at_s, cached_tokens)
            )
        if lease.session_key and failed:
            self.sessions.fail(lease.session_key, target)
        elif lease.session_key and status == "ok":
            share = (
                None
                if event.cached_tokens is None or not input_tokens
                else event.cached_tokens / input_tokens
            )
            self.sessions.succeed(lease.session_key, target, lease.asked_s, share)

    def _supersede(self, event: Started | Completion, partition: int) -> Lease | None:
        """Close the request's lower attempts. Returns the size and keys that a fallback shares with them."""
        leases, lower = self.leases, None
        for attempt in range(event.attempt or 0):
            key = lease_key(event.request_id, attempt)
            leases.release(key, self.now_s, "unreported", failed=True)
            if key not in leases.finished:  # so that its `started`, if it is late, opens nothing
                leases.finished.put(key, Finished(None, partition, self.now_s, False, False))
            lower = leases.finished[key].failed or lower
        return lower and lower._replace(asked_s=lower.opened_s if lower.asked_s is None else lower.asked_s)

    def _attribute(self, event: Started | Completion, leased: Target | None) -> Target | None:
        """The target that a report is about. Missing fields come from the lease, unless it names another model."""
        name, deployment, effort, lora = (
            event.model,
            event.deployment,
            event.reasoning_effort,
            event.lora_name,
        )
        if leased is not None and name is not None and name not in self.models:
            # Providers answer with their own name for the model, often with a date after it.
            state = self.deployment(leased)
            if state and name.startswith(state.spec.provider_model_id.partition("*")[0]):
                name = leased.model
        if deployment is not None:
            deployment = deployment.removeprefix(f"{name or (leased and leased.model)}/")
        if leased is not None and name in (None, leased.model):
            name, deployment = leased.model, deployment or leased.deployment
            effort, lora = effort or leased.effort, lora or leased.lora
        # The cache also keeps a hundred thousand finished ids from each holding a copy of its target.
        return self._named(name or "", deployment, effort, lora)

    def known_target(self, target: Target) -> Target | None:
        """The target, less whatever the policy does not know."""
        if (model := self.models.get(target.model)) is None:
            return None
        if target.deployment not in model.deployments:
            only_one = target.deployment is None and len(model.deployments) == 1
            target = target._replace(deployment=next(iter(model.deployments)) if only_one else None)
        if (target.effort, target.lora) not in model.variants:
            target = target._replace(effort=_OTHER_VARIANT, lora=None)
        return target

    def _opened(self, lease: Lease) -> None:
        self._count(lease.target, 1, lease.partition)

    def _closed(self, key: str, lease: Lease, end: LeaseEnd) -> None:
        self._count(lease.target, -1, lease.partition)
        for estimator in self.estimators.values():
            estimator.closed(key, end)

    def _count(self, target: Target, change: int, partition: int | None = None) -> None:
        """Peers' calls have no partition here, and reach an account by their own way."""
        if (model := self.models.get(target.model)) is not None:
            model.inflight += change
            if (deployment := model.deployments.get(target.deployment or "")) is not None:
                deployment.inflight += change
                if not deployment.is_metered:
                    return
                if change > 0:
                    deployment.room_calls -= change
                    if deployment.room_calls < 1:
                        deployment.room_tokens = NO_ROOM
                if deployment.account and deployment.spec.max_inflight and partition is not None:
                    deployment.account.count_call(partition, change)
                for other in deployment.same_upstream:
                    other.inflight += change
                    other.inflight_elsewhere += change
