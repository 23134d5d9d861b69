"""The one engine behind the worker, replay and simulation: events and a time in, decisions out."""

from collections.abc import Iterable
from typing import cast

import orjson

from selector.model.bounded import BoundedDict
from selector.model.decision import CODES, Decision, DecisionStatus, Refusal, Telemetry, unshare
from selector.model.events import Feedback, Report, Request, Started, time_allowed
from selector.model.jobs import JobOutput
from selector.model.specs import Target
from selector.model.structs import COMPLETION_TYPES
from selector.pipeline.queueing import admit_call, must_wait
from selector.pipeline.select import Pipeline
from selector.policy import Policy
from selector.replication.exchange import UsageExchange
from selector.replication.fleet import Fleet
from selector.tables.leases import lease_key
from selector.tables.replicas import ReplicaTable
from selector.tables.state import Outcome, Tables

MAX_REPEATABLE = 1024


class AlreadyAnswered(Exception):
    """The request's id has had its decision. `value` is that one's JSON, while it is among the last few."""

    def __init__(self, value: bytes | None) -> None:
        self.value = value


class Engine:
    """Routes requests and learns from completions. It reads no clock, and is not thread-safe.

    It owns the tables, and gives each request id one decision for as long as it remembers the id.
    `now` is epoch seconds. The same events, times and seed give the same decisions.
    """

    def __init__(self, policy: Policy, *, seed: int = 0, worker: str = "offline", run_id: str = "") -> None:
        self.policy = policy
        self.seed = seed
        self.tables = Tables(policy.table_layout(), run_id)
        self._replicas = ReplicaTable(self.tables)
        self._pipeline = Pipeline(policy, self.tables, seed)
        self._telemetry: Telemetry = {"scope": "local", "worker": worker}
        self._partitions: list[int] | None = None
        self._fleet: Fleet | None = None
        self._exchange: UsageExchange | None = None
        self._shares_limits = policy.shares_limits
        self._recent: BoundedDict[str, bytes] = BoundedDict(MAX_REPEATABLE)

    def route(
        self,
        request: Request,
        now: float,
        *,
        partition: int = 0,
        sent: float | None = None,
        can_wait: bool = False,
        job_output: JobOutput | None = None,
    ) -> Decision:
        """Decide, and take the lease in the same step. The decision is the caller's own, to keep or to change.

        A repeated id gets its first decision again. The other arguments are those of `decide`.
        """
        try:
            decision = self.decide(request, now, partition, sent, can_wait, job_output)
        except AlreadyAnswered as repeat:
            if repeat.value is not None:
                return cast(Decision, orjson.loads(repeat.value))
            return self.refuse_repeat(request.request_id, now)
        if not request.preview:
            self.keep_for_repeats(request.request_id, orjson.dumps(decision))
        unshare(decision)
        return decision

    def keep_for_repeats(self, request_id: str, value: bytes) -> None:
        """Keep a decision's JSON, as it was sent, for a repeat of its id. Not for a preview."""
        self._recent.put(request_id, value)

    def decide(
        self,
        request: Request,
        now: float,
        partition: int = 0,
        sent: float | None = None,
        can_wait: bool = False,
        job_output: JobOutput | None = None,
        queue: str | None = None,
    ) -> Decision:
        """As `route`, for the worker, which only serialises a decision: some nested values are the engine's own.

        `sent` stands in for a missing `time`. Raises AlreadyAnswered for a repeated id. With `can_wait` it raises
        NeedsJob for slow work, and the request should then come again with that job's output. A request from a `queue`
        may be told to wait, which does not count as an answer.
        """
        tables, key = self.tables, lease_key(request.request_id)
        now_s = tables.advance(now) if now > tables.now_s else tables.now_s
        if not request.preview and tables.leases.was_answered(key):
            raise AlreadyAnswered(self._recent.get(request.request_id))
        decision = self._blank(request.request_id, now_s)
        if queue:
            tables.has_queued_work = True
        if request.tenant is not None:
            decision["tenant"] = request.tenant
        try:
            if sent is not None or request.time is not None:
                _check_deadline(request, sent, now_s)
            lease = self._pipeline.select(
                request, decision, partition=partition, can_wait=can_wait, job_output=job_output, queue=queue
            )
            needs_mark = lease is None
        except Refusal as refusal:
            _decline(decision, refusal.status, refusal.reason, str(refusal))
            # An invalid request may be mended and sent again.
            needs_mark = refusal.status != "invalid" and not (queue and must_wait(decision))
        if request.preview:
            decision["preview"] = True
        elif needs_mark:
            tables.leases.mark_answered(key, partition, now_s)
        return decision

    def admit_call(self, event: Started, queue: str, now: float, partition: int = 0) -> int:
        """Take a job's call's lease and return 0, or return the milliseconds to wait. Raises Refusal."""
        self.tables.advance(now)
        self.tables.has_queued_work = True
        return admit_call(event, queue, self.policy, self.tables, partition)

    def check_unanswered(self, request_id: str, now: float) -> None:
        """Raises AlreadyAnswered. Call it before refusing a request, since a refusal is a decision too."""
        if self.was_answered(request_id, now):
            raise AlreadyAnswered(self._recent.get(request_id))

    def refuse_repeat(self, request_id: str, now: float) -> Decision:
        """For a repeated id whose first decision is not at hand."""
        message = "This request_id was answered before; asking again needs a new one."
        return self.refuse(request_id, now, "invalid", "duplicate_request", message)

    def was_answered(self, request_id: str, now: float) -> bool:
        self.tables.advance(now)
        return self.tables.leases.was_answered(lease_key(request_id))

    def observe(
        self,
        event: Report,
        now: float,
        *,
        partition: int = 0,
        sent: float | None = None,
        learn: bool = True,
    ) -> Outcome:
        """Apply a report. Any order, and any number of repeats, leave the tables right."""
        now_s = self.tables.advance(now) if now > self.tables.now_s else self.tables.now_s
        if type(event) not in COMPLETION_TYPES and isinstance(event, Started):
            return self.tables.start(event, partition)
        at_s = sent if event.time is None else event.time
        if at_s is None or at_s > now_s:
            at_s = now_s
        if type(event) is Feedback:
            return self.tables.apply_feedback(event, at_s)
        return self.tables.complete(event, at_s, partition, learn)  # type: ignore[arg-type]

    def advance(self, now: float) -> None:
        """Let leases and samples expire when there is no traffic."""
        self.tables.advance(now)
        self.tables.ledger.accounts.bound_changes()
        if self._fleet:
            self._fleet.age()

    def reload(self, policy: Policy) -> None:
        """Change the policy, keeping leases, samples, health, sessions, replicas and probe counts."""
        self.policy, self._shares_limits = policy, policy.shares_limits
        self._replicas.fit_tables(policy.table_layout())
        earlier, self._pipeline = self._pipeline, Pipeline(policy, self.tables, self.seed)
        self._pipeline.continue_probes(earlier)

    def observe_queue(
        self, model: str, deployment: str, calls: int, now: float, inflight_before: int = 0
    ) -> None:
        """Apply a server's own count of its running and waiting calls, if its backend has `queue_metrics`.

        `inflight_before` is the deployment's count of calls in flight when the server was asked.
        """
        now_s = self.tables.advance(now)
        if state := self.tables.deployment(Target(model, deployment, None, None)):
            state.read_queue(calls, inflight_before, now_s)

    def observe_replicas(self, model: str, backend: str, addresses: Iterable[str], now: float) -> None:
        """Apply the IP addresses that a lookup gave for a backend with `dns`. An empty answer changes nothing."""
        self.tables.advance(now)
        spec = self.policy.models[model].deployment(backend) if model in self.policy.models else None
        if spec and spec.name == backend and self._replicas.update(model, spec, addresses):
            self.reload(self.policy)

    def join_fleet(self) -> Fleet:
        self._fleet = Fleet(self.tables)
        return self._fleet

    def join_cluster(self) -> UsageExchange:
        """Without this the engine takes itself for the only one, and admits the whole of each limit."""
        self._exchange = UsageExchange(self.tables)
        return self._exchange

    def refuse(
        self, request_id: str, now: float, status: DecisionStatus, reason: str, message: str
    ) -> Decision:
        """The decision for a request that never reached `route`."""
        decision = self._blank(request_id, self.tables.advance(now))
        _decline(decision, status, reason, message)
        return decision

    def own(self, partitions: Iterable[int]) -> None:
        """Name the partitions that this engine serves, and drop the state of all others."""
        self._partitions = owned = sorted(partitions)
        # A decision that was never written must not be repeated as if it had been.
        self._recent.clear()
        self.tables.keep(set(owned))

    def telemetry(self) -> Telemetry:
        """A decision's `telemetry`: the scope, the worker, its partitions, and the age of the newest completion."""
        telemetry = self._telemetry.copy()
        if self._partitions is not None:
            telemetry["partitions"] = self._partitions.copy()
        if (newest_s := self.tables.feed.newest_s) is not None:
            telemetry["age_ms"] = int((self.tables.now_s - newest_s) * 1000 + 0.5)
        if self._fleet:
            self._fleet.describe(telemetry)
        if self._shares_limits:
            is_whole = self._exchange is None or self._exchange.is_up
            if self.policy.has_tenant_limits:
                telemetry["tenant_limits"] = "cluster" if is_whole else "own_share"
            if scope := self.policy.limits_scope:
                telemetry["limits"] = scope if is_whole or scope == "worker" else "own_share"
        return telemetry

    def _blank(self, request_id: str, now_s: float) -> Decision:
        return {
            "type": "decision",
            "request_id": request_id,
            "time": now_s,
            "status": "selected",
            "code": 200,
            "reason": "",
            "message": "",
            "degraded": False,
            "policy_version": self.policy.version,
            "telemetry": self.telemetry(),
        }


def _check_deadline(request: Request, sent_s: float | None, now_s: float) -> None:
    asked_s, deadline_ms = time_allowed(request, sent_s)
    if asked_s is not None and (age_ms := (now_s - asked_s) * 1000) > deadline_ms:
        message = f"The request was {age_ms:,.0f} ms old when read; its deadline is {deadline_ms:,.0f} ms."
        raise Refusal("expired", "deadline_exceeded", message)


def _decline(decision: Decision, status: DecisionStatus, reason: str, message: str) -> None:
    decision["status"], decision["code"] = status, CODES[status]
    decision["reason"], decision["message"], decision["degraded"] = reason, message, False
