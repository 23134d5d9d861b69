"""The one engine behind the worker, replay and simulation: events and a time in, decisions out."""

from collections import OrderedDict
from collections.abc import Iterable

from selector.decision import CODES, Decision, DecisionStatus, Telemetry
from selector.events import Feedback, Report, Request, Started, time_allowed
from selector.fleet import Fleet
from selector.jobs import Found
from selector.pipeline import Pipeline
from selector.policy import Policy
from selector.stages import Refusal
from selector.tables.leases import lease_key
from selector.tables.state import Outcome, Tables

MAX_REPEATABLE = 1024
DUPLICATE = "duplicate_request"


class Engine:
    """Routes requests and learns from completions. It reads no clock, and is not thread-safe.

    `now` is epoch seconds. The same events, times and seed give the same decisions.
    """

    def __init__(self, policy: Policy, *, seed: int = 0, worker: str = "offline", run_id: str = "") -> None:
        self.policy = policy
        self.seed = seed
        self.tables = Tables(policy, run_id)
        self._pipeline = Pipeline(policy, self.tables, seed)
        self._boundary: Telemetry = {"scope": "local", "worker": worker}
        self._fleet: Fleet | None = None
        self._recent: OrderedDict[str, Decision] = OrderedDict()

    def route(
        self,
        request: Request,
        now: float,
        *,
        partition: int = 0,
        sent: float | None = None,
        can_wait: bool = False,
        found: Found | None = None,
    ) -> Decision:
        """Decide, and take the lease in the same step. `sent` stands in for a missing `time`.

        `can_wait` and `found` belong to the worker: with the first, this raises Waiting for slow work.
        """
        now_s = self.tables.advance(now)
        key = lease_key(request.request_id)
        leases = self.tables.leases
        if not request.preview and leases.was_answered(key):
            message = "This request_id was answered before; asking again needs a new one."
            return self._recent.get(key) or self.refuse(
                request.request_id, now_s, "invalid", DUPLICATE, message
            )

        decision = self._blank(request.request_id, now_s)
        try:
            _check_deadline(request, sent, now_s)
            self._pipeline.select(request, key, partition, decision, can_wait, found)
        except Refusal as refusal:
            _decline(decision, refusal.status, refusal.reason, str(refusal))
            if not request.preview and refusal.status != "invalid":
                leases.mark_answered(key, partition, now_s)
        if request.preview:
            decision["preview"] = True
        else:
            self._recent[key] = decision
            if len(self._recent) > MAX_REPEATABLE:
                self._recent.popitem(last=False)
        return decision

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
        now_s = self.tables.advance(now)
        if isinstance(event, Started):
            return self.tables.start(event, partition)
        at_s = sent if event.time is None else event.time
        at_s = now_s if at_s is None else min(at_s, now_s)
        if type(event) is Feedback:
            return self.tables.rate(event, at_s)
        return self.tables.complete(event, at_s, partition, learn)  # type: ignore[arg-type]

    def advance(self, now: float) -> None:
        """Let leases and samples expire when there is no traffic."""
        self.tables.advance(now)
        if self._fleet:
            self._fleet.age()

    def reload(self, policy: Policy) -> None:
        """Change the policy, keeping leases, samples, health and sessions."""
        self.policy = policy
        self.tables.adopt(policy)
        self._pipeline = Pipeline(policy, self.tables, self.seed)

    def join_fleet(self) -> Fleet:
        self._fleet = Fleet(self.tables)
        return self._fleet

    def refuse(
        self, request_id: str, now: float, status: DecisionStatus, reason: str, message: str
    ) -> Decision:
        """The decision for a request that never reached `route`."""
        decision = self._blank(request_id, self.tables.advance(now))
        _decline(decision, status, reason, message)
        return decision

    def own(self, partitions: Iterable[int]) -> None:
        """Name the partitions that this engine serves, and drop the state of all others."""
        self._boundary["partitions"] = owned = sorted(partitions)
        # A decision that was never written must not be repeated as if it had been.
        self._recent.clear()
        for table in (self.tables.leases, self.tables.sessions):
            table.keep(set(owned))

    def boundary(self) -> Telemetry:
        """Whose knowledge the decisions rest on, and how old it is."""
        telemetry = self._boundary.copy()
        if (newest_s := self.tables.feed.newest_s) is not None:
            telemetry["age_ms"] = int((self.tables.now_s - newest_s) * 1000 + 0.5)
        if self._fleet:
            self._fleet.describe(telemetry)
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
            "telemetry": self.boundary(),
        }


def _check_deadline(request: Request, sent_s: float | None, now_s: float) -> None:
    asked_s, deadline_ms = time_allowed(request, sent_s)
    if asked_s is not None and (age_ms := (now_s - asked_s) * 1000) > deadline_ms:
        message = f"The request was {age_ms:,.0f} ms old when read; its deadline is {deadline_ms:,.0f} ms."
        raise Refusal("expired", "deadline_exceeded", message)


def _decline(decision: Decision, status: DecisionStatus, reason: str, message: str) -> None:
    decision["status"], decision["code"] = status, CODES[status]
    decision["reason"], decision["message"], decision["degraded"] = reason, message, False
