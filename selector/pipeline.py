"""One request's way through the stages, from its route to its lease."""

from collections.abc import Sequence

from selector import explain
from selector.algorithms.base import Ranking
from selector.content import estimate_input_tokens
from selector.decision import Decision
from selector.events import Request
from selector.policy import Policy, Route, Target
from selector.query import Option, Query
from selector.stages import gates
from selector.stages.constraints import Constraints, require_enough
from selector.stages.placement import place
from selector.stages.probing import Prober
from selector.stages.routing import find_route
from selector.tables.leases import Lease
from selector.tables.state import DeploymentState, Tables

_ORIGINS = {
    "pinned": "The request pins {}.",
    "default_model": "No route chose a model, so the default model {} is taken.",
}


class Pipeline:
    def __init__(self, policy: Policy, tables: Tables, seed: int) -> None:
        self._policy = policy
        self._tables = tables
        self._seed = seed
        self._constraints = Constraints(policy, tables)
        self._probers = {route: Prober(route) for route in policy.routes.values() if route.probe_rate}

    def select(self, request: Request, key: str, partition: int, decision: Decision) -> None:
        """Fill in the decision stage by stage, so that a Refusal leaves the evidence found so far."""
        route = find_route(self._policy, request)
        query = self._query(route, request)
        if route.name is not None:
            decision["route"] = route.name
        decision["algorithm"] = route.algorithm

        pool = self._constraints.apply(route, query)
        decision["rejected"] = pool.rejected
        if request.explain or request.preview:
            decision["candidates"] = {o.label: explain.factors_of(o, route, query) for o in pool.everyone}
        require_enough(route, pool)

        ranking, too_slow = self._rank(route, pool.eligible, query, decision)
        winner = ranking.order[0]
        prober = self._probers.get(route)
        probe = prober.choose(ranking, too_slow, query.now_s) if prober else None
        if probe is not None and probe is not winner:
            decision["reason"] = "probe"
            decision["message"] = f"{probe.label} is probed to measure it; {winner.label} ranked first."
            decision["degraded"] = probe in too_slow
            winner = probe

        target = _name_winner(decision, route, winner, place(winner))
        decision["completion_partition"] = partition
        if not request.preview:
            self._tables.leases.take(key, Lease(target, partition, query.now_s, True))
            if prober:
                prober.record(winner, probe is not None, query.now_s)

    def _query(self, route: Route, request: Request) -> Query:
        tokens = request.input_tokens
        if tokens is None:
            tokens = estimate_input_tokens(request)
        budget = request.max_output_tokens
        priced = (route.ranker.expected_output_tokens or 0) if budget is None else budget
        return Query(request, self._tables.now_s, self._seed, tokens, budget, priced)

    def _rank(
        self, route: Route, pool: Sequence[Option], query: Query, decision: Decision
    ) -> tuple[Ranking, Sequence[Option]]:
        """Stages 4 and 5. Also returns the options that only a latency SLO removed."""
        ranker, passed = route.ranker, pool
        too_slow: Sequence[Option] = ()
        if ranker.gates and (breached := gates.breaches(ranker.gates, ranker, pool, query)):
            decision["rejected"] = decision["rejected"] | breached
            passed = [option for option in pool if option.label not in breached]
            too_slow = [
                o for o in pool if gates.LATENCY_REASONS.issuperset(breached.get(o.label, ["passed"]))
            ]
        if passed:
            ranking = ranker.rank(passed, query)
        else:
            ranking = gates.last_resort(ranker, pool, query)
            decision["degraded"] = True
        decision["reason"], decision["message"] = ranking.reason, ranking.message
        if route.origin:
            decision["reason"] = route.origin
            decision["message"] = _ORIGINS[route.origin].format(ranking.order[0].label)
        decision["scores"] = ranking.scores
        if ranking.trace:
            decision["selection_trace"] = ranking.trace
        return ranking, too_slow


def _name_winner(decision: Decision, route: Route, winner: Option, deployment: DeploymentState) -> Target:
    candidate, spec = winner.candidate, deployment.spec
    decision["model"] = candidate.model.name
    if candidate.effort is not None:
        decision["reasoning_effort"] = candidate.effort
    if candidate.use_reasoning:
        decision["use_reasoning"] = True
    if candidate.lora is not None:
        decision["lora_name"] = candidate.lora
    decision["deployment"] = spec.name
    decision["provider_model_id"] = spec.provider_model_id
    decision["quality"] = explain.quality_of(candidate, route)
    return Target(candidate.model.name, spec.name, candidate.effort, candidate.lora)
