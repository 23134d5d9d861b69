"""One request's way through the stages, from its route to its lease."""

from collections.abc import Sequence

from selector.algorithms.base import Ranking
from selector.decision import Decision
from selector.events import Request
from selector.explain import factors_of
from selector.jobs import Found, Waiting
from selector.policy import Policy, Route
from selector.query import Option, Query, Seat
from selector.stages import gates, protection, reject
from selector.stages.availability import available
from selector.stages.constraints import Constraints, require_enough
from selector.stages.crew import seat_named, start_job
from selector.stages.placement import fallback_chain, place
from selector.stages.probing import Prober, seat_probe
from selector.stages.routing import Router, edited, query_for
from selector.tables.leases import Lease
from selector.tables.sessions import Session
from selector.tables.state import Tables

_ORIGINS = {
    "pinned": "The request pins {}.",
    "route_action": "The route's action sends it to {}.",
    "default_model": "No route chose a model, so the default model {} is taken.",
}


class Pipeline:
    def __init__(self, policy: Policy, tables: Tables, seed: int) -> None:
        self._tables = tables
        self._seed = seed
        self._router = Router(policy)
        self._constraints = Constraints(policy, tables)
        self._probers = {route: Prober(route) for route in policy.all_routes() if route.probe_rate}

    def select(
        self,
        request: Request,
        key: str,
        partition: int,
        decision: Decision,
        can_wait: bool,
        found: Found | None,
    ) -> None:
        """Fill in the decision stage by stage, so that a Refusal leaves the evidence found so far."""
        route = self._router.find(request, decision)
        if route.fixed_response is not None:
            decision["reason"], decision["message"] = (
                "fast_response",
                "The route answers by itself, with no model.",
            )
            decision["response"] = route.fixed_response
            self._answered(request, key, partition)
            return
        as_sent = edited(request, route.edits, decision) if route.edits else request
        query = query_for(route, as_sent, self._tables, self._seed)

        pool = self._constraints.apply(route, query)
        decision["rejected"] = pool.rejected
        if pool.rejected_deployments:
            decision["rejected_deployments"] = pool.rejected_deployments
        if request.explain or request.preview:
            allowed = {option.label: option for option in (*pool.everyone, *pool.eligible)}
            decision["candidates"] = {label: factors_of(o, route, query) for label, o in allowed.items()}
        require_enough(route, pool)

        query.can_wait, query.found = can_wait, found
        options = available(route, pool, query, decision)
        if route.looper:
            start_job(route, options, self._constraints, query, decision)
            decision["completion_partition"] = partition
            self._answered(request, key, partition)
            return
        if route.named:
            query.named, _ = seat_named(route, self._constraints, query)
        try:
            ranking, too_slow = _rank(route, options, query, decision)
        except Waiting as waiting:
            waiting.recipe, waiting.route = route.recipe, route.name or ""
            raise
        winner, others = ranking.order[0], ranking.order

        session_key = protection.session_key(route, request) if route.protection else None
        session = self._tables.sessions.get(session_key, query.now_s) if session_key else None
        if route.protection and session_key:
            winner, others = protection.protect(
                route, route.protection, session, ranking, pool, query, decision
            )

        # A probe would only be undone by protection, or would drag a session along with it.
        prober = self._probers.get(route) if session_key is None and not decision["degraded"] else None
        probe = prober.choose(ranking, too_slow, query.now_s) if prober else None
        if probe is not None:
            winner, seat, rule = seat_probe(probe, winner, others, too_slow, query, decision)
        else:
            seat, rule = place(winner, query, ranking.favoured if winner is ranking.order[0] else ())
        decision.update(seat.choice)  # type: ignore[typeddict-item]
        decision["deployment_reason"] = rule
        decision["quality"] = winner.evidence
        decision["fallback_chain"] = fallback_chain(winner, seat, others)
        decision["completion_partition"] = partition
        if not request.preview:
            self._record(key, seat, query, partition, session_key, decision)
            if prober:
                prober.record(winner, probe is not None, query.now_s)

    def _answered(self, request: Request, key: str, partition: int) -> None:
        """For an answer that takes no lease."""
        if not request.preview:
            self._tables.leases.mark_answered(key, partition, self._tables.now_s)

    def _record(
        self, key: str, seat: Seat, query: Query, partition: int, session_key: str | None, decision: Decision
    ) -> None:
        """Stage 8. The decision gets all that is needed to do this again from the journal."""
        tokens_in, tokens_out, prefix = query.input_tokens, query.output_tokens, query.affinity_key
        decision["lease"] = {"input_tokens": tokens_in, "output_tokens": tokens_out}
        if prefix:
            decision["lease"]["affinity_key"] = prefix
        if session_key:
            decision["lease"]["session_key"] = session_key
        lease = Lease(seat.target, partition, query.now_s, True, tokens_in, tokens_out, prefix, session_key)
        self._tables.open_lease(key, lease, seat.state)
        if session_key:
            self._tables.sessions.record(session_key, turn_of(lease, decision))


def turn_of(lease: Lease, decision: Decision) -> Session:
    reasons, route = decision.get("use_reasoning", False), decision.get("route")
    return Session(lease.target, lease.partition, reasons, route, lease.opened_s, lease.input_tokens)


def _rank(
    route: Route, options: Sequence[Option], query: Query, decision: Decision
) -> tuple[Ranking, Sequence[Option]]:
    """Stages 4 and 5. Also returns the options that only a latency SLO removed."""
    ranker, passed = route.ranker, options
    too_slow: Sequence[Option] = ()
    if ranker.gates and (breached := gates.breaches(ranker.gates, ranker, options, query)):
        reject(decision, breached)
        passed = [option for option in options if option.label not in breached]
        too_slow = [
            o for o in options if o.label in breached and gates.LATENCY_REASONS.issuperset(breached[o.label])
        ]
    ranking = ranker.rank(passed, query) if passed else gates.last_resort(ranker, options, query)
    reason, message = ranking.reason, ranking.message
    if not passed:
        decision["degraded"] = True
    elif decision["degraded"]:
        reason = "last_resort"
        message = f"Every eligible deployment is failing, full or throttled; {ranking.order[0].label} is a last resort."
    elif route.origin:
        reason, message = route.origin, _ORIGINS[route.origin].format(ranking.order[0].label)
    decision["reason"], decision["message"], decision["scores"] = reason, message, ranking.scores
    if ranking.trace:
        decision["selection_trace"] = ranking.trace
    if ranking.contributions:
        decision["contributions"] = ranking.contributions
    if ranking.predictions:
        decision["predictions"] = ranking.predictions
    return ranking, too_slow
