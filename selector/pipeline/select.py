"""One request's way through the stages, from its route to its lease."""

from contextlib import suppress

from selector.algorithms.context import Endpoint, RoutingContext
from selector.model.decision import CODES, CacheReport, Decision, Refusal
from selector.model.events import Request
from selector.model.jobs import JobOutput, NeedsJob
from selector.model.specs import Edits
from selector.model.tenants import Tenant, tenant_of
from selector.pipeline import fit, protection
from selector.pipeline.adaptation import adapt
from selector.pipeline.availability import available
from selector.pipeline.constraints import Constraints, Pool, too_few
from selector.pipeline.execution import plain_request, queue_of, target_of
from selector.pipeline.factors import factors_of
from selector.pipeline.guards import without_embedded_text
from selector.pipeline.job_models import place_named, start_job
from selector.pipeline.names import fill_model_ids
from selector.pipeline.order import too_long_for
from selector.pipeline.placement import fallback_chain, place
from selector.pipeline.probing import Prober, comparison_probe, place_probe
from selector.pipeline.ranking import rank
from selector.pipeline.routing import Router, context_for, edited
from selector.pipeline.tenant_limits import TenantLimits
from selector.policy import Policy, Route
from selector.tables.leases import Lease, lease_key
from selector.tables.sessions import Session
from selector.tables.state import Tables


class Pipeline:
    """Runs the stages for one policy. It owns the probe counts, and the caches that end with that policy.

    Only the last stage changes the tables, so a preview, a refusal and a wait for a job leave no trace in them.
    """

    def __init__(self, policy: Policy, tables: Tables, seed: int) -> None:
        self._policy, self._tables = policy, tables
        self._seed = seed
        self._tenants = policy.tenants
        self._tenant_limits = TenantLimits(policy, tables.ledger)
        self._router = Router(policy)
        self._reads_text = bool(policy.guards) or policy.computes_signals
        self._constraints = Constraints(policy, tables)
        self.probers = {route: Prober(route) for route in policy.all_routes() if route.probe_rate}

    def continue_probes(self, earlier: "Pipeline") -> None:
        """Without this, a policy that is reloaded often would never save up for a probe."""
        by_name = {(route.recipe, route.name): prober for route, prober in earlier.probers.items()}
        for route, prober in self.probers.items():
            if before := by_name.get((route.recipe, route.name)):
                labels = {candidate.label for candidate in route.candidates}
                prober.credit = before.credit
                prober.picked_s = {label: at_s for label, at_s in before.picked_s.items() if label in labels}

    def select(
        self,
        request: Request,
        decision: Decision,
        *,
        partition: int,
        can_wait: bool,
        job_output: JobOutput | None,
        queue: str | None = None,
    ) -> Lease | None:
        """Fill in the decision, and return the lease if one was taken. A Refusal leaves the evidence found so far."""
        tenant = tenant_of(self._tenants, request.tenant) if self._tenants else None
        if request.execute:
            if not request.preview:
                self._enqueue(request, tenant, decision, is_recorded=job_output is not None)
                return None
            request = plain_request(request, self._policy)
        # 1. The route
        restrictions = tenant.restrictions if tenant else None
        if self._reads_text:
            route, restrictions = self._router.guard_and_find(
                request, decision, restrictions, job_output, can_wait
            )
            if self._policy.guards:
                request = without_embedded_text(request)
        else:
            route = self._router.find(request, decision, restrictions.routes if restrictions else None)
        if job_output and job_output.has_only_signals:
            job_output = None
        if route.fixed_response is not None:
            _respond(route.fixed_response, decision)
            return None
        context = context_for(
            route, _edit(request, route.edits, decision) if route.edits else request, self._tables, self._seed
        )
        context.can_wait, context.job_output, context.queue = can_wait, job_output, queue
        context.restrictions = restrictions
        if route.when_too_long:  # 2. Hard constraints
            route, pool = self._constrain_by_size(route, route.when_too_long, context, decision)
        else:
            pool = self._constrain(route, context, decision)
        account = self._tenant_limits.admit(tenant, context, decision) if tenant else None
        candidates, is_last_resort = available(route, pool, context, decision)  # 3. Availability
        if context.size or pool.has_doubts:
            candidates = fit.best_fitting(route, pool, candidates, context, decision)
        if route.looper:
            if not (queue or request.preview):
                self._require_runner()
            start_job(route, candidates, self._constraints, context, decision)
            if tenant:
                self._tenant_limits.reserve_job(
                    tenant, account, route, candidates, context, partition, decision
                )
            decision["completion_partition"] = partition
            fit.report(candidates, context, decision)
            return None
        if route.named:
            context.named, _ = place_named(route, self._constraints, context)

        # 4 and 5. The quality floor and the SLOs, and then the algorithm
        ranking, too_slow, is_degraded = rank(route, candidates, is_last_resort, context, decision)
        if route.protection:
            context.session_key = protection.session_key(route, request)
        adapted = ranking
        if route.adaptation and not is_degraded:
            adapted = adapt(route, route.adaptation, ranking, context, decision)
        winner, others = adapted.order[0], adapted.order

        # 6. Session protection. Where it has nothing to keep, a probe may take the winner's place.
        prober = probe = None
        may_probe, is_kept = not is_degraded, False
        if route.protection and context.session_key:
            winner, others = protection.protect(route, route.protection, adapted, pool, context, decision)
            may_probe = may_probe and protection.leaves_free(route.protection, context)
            is_kept = route.protection.mode == "apply"
        if may_probe:
            if prober := self.probers.get(route):
                probe = prober.choose(ranking, too_slow, context.now_s, is_kept)
            if context.now_s < self._tables.feed.unserved_until_s and route.ranker.compares_telemetry:
                probe = probe or comparison_probe(ranking, context.now_s)

        # 7. The deployment and the fallback chain
        if probe is None:
            placing = ranking if winner is ranking.order[0] else None
            if context.prompt and len(winner.endpoints) > 1 and (route.ranker.placer or not placing):
                placing = (route.ranker.placer or route.ranker).rank([winner], context)
            endpoint, rule = place(winner, context, placing.favoured if placing else ())
            if placing and rule == "predicted":
                rule = placing.favoured_by
        else:
            winner, endpoint, rule = place_probe(probe, winner, others, too_slow, context, decision)
            if "protection" in decision:
                decision["protection"]["final"] = winner.label
        if tenant:
            charge = self._tenant_limits.charge(
                tenant, account, endpoint.target, context, partition, decision
            )
        decision.update(endpoint.choice)  # type: ignore[typeddict-item]
        decision["deployment_reason"], decision["quality"] = rule, winner.evidence
        decision["fallback_chain"] = fallback_chain(winner, endpoint, others)
        if tenant and "budget_left" in decision:
            self._tenant_limits.keep_affordable_fallbacks(context, decision)
        decision["completion_partition"] = partition
        if context.size or pool.has_doubts:
            fit.report([winner], context, decision)
        if context.prompt:
            decision["prefix_cache"] = _cache_report(endpoint, context)
        if route.patterns:
            fill_model_ids(route, request, decision)

        if request.preview:
            return None
        if prober:
            prober.record(winner, probe is not None, context.now_s)
        if outcomes := self._tables.outcomes:
            outcomes.picked(request.request_id, (route.recipe, route.name or ""), endpoint.target.model)
        lease = self._take_lease(endpoint, route, context, partition, decision)  # 8. The lease
        if tenant:
            self._tenant_limits.reserve(charge, tenant, account, request, decision)
        return lease

    def _enqueue(
        self, request: Request, tenant: Tenant | None, decision: Decision, is_recorded: bool
    ) -> None:
        """What can never be served is refused at once. All else is decided when the request's turn comes."""
        if is_recorded:  # without its prompt, for which the recording has stand-ins
            target = (
                target_of(request.model, request.tenant, self._policy)
                if request.model and not request.route
                else {}
            )
            plain = request.model_copy(update={"model": None} | target if target else {})
        else:
            plain = plain_request(request, self._policy)
        # A recording has no results for guards that were left until the request's turn.
        if not (is_recorded and self._policy.guards and plain.guard_signals is None):
            with suppress(NeedsJob):  # its route then depends on signals, which are computed at its turn
                self._check_servable(plain, request.api, tenant, decision)
        self._require_runner()
        decision["status"], decision["code"], decision["reason"] = "running", CODES["running"], "queued"
        decision["message"] = "The call is made when there is capacity, and its result follows separately."
        decision["queue"] = queue_of(request, decision)

    def _check_servable(self, plain: Request, api: object, tenant: Tenant | None, decision: Decision) -> None:
        route, restrictions = self._router.guard_and_find(
            plain, decision, tenant.restrictions if tenant else None, None, True
        )
        if route.looper and api not in (None, "chat"):
            raise Refusal(
                "invalid", "looper_refused", "This route runs a looper, which speaks only chat completions."
            )
        if route.fixed_response is None:
            context = context_for(
                route, edited(plain, route.edits) if route.edits else plain, self._tables, self._seed
            )
            context.restrictions = restrictions
            if route.when_too_long:
                self._constrain_by_size(route, route.when_too_long, context, decision)
            else:
                self._constrain(route, context, decision)

    def _require_runner(self) -> None:
        if problem := self._tables.runner_problem:
            raise Refusal("unavailable", "no_runner", problem)

    def _constrain(self, route: Route, context: RoutingContext, decision: Decision) -> Pool:
        pool = self._constraints.apply(route, context)
        if size := context.size:
            decision["estimated_input_tokens"] = {
                "least": size.least,
                "likely": size.likely,
                "most": size.most,
            }
        decision["rejected"] = pool.rejected
        if pool.rejected_deployments:
            decision["rejected_deployments"] = pool.rejected_deployments
        if context.is_explained:
            allowed = {candidate.label: candidate for candidate in (*pool.everyone, *pool.eligible)}
            decision["candidates"] = {label: factors_of(c, route, context) for label, c in allowed.items()}
        if pool.distinct < route.minimum_candidates:
            raise too_few(route, pool)
        return pool

    def _constrain_by_size(
        self, route: Route, roomier: Route, context: RoutingContext, decision: Decision
    ) -> tuple[Route, Pool]:
        """For a route with context fallbacks, which take its candidates' place when the request is too long."""
        apply = self._constraints.apply
        if not (too_small := too_long_for(route, apply(route, context), apply(roomier, context), context)):
            return route, self._constrain(route, context, decision)
        try:
            return roomier, self._constrain(roomier, context, decision)
        finally:  # a refusal names them too
            shared = {candidate.label for candidate in roomier.candidates}
            own = {label: reasons for label, reasons in too_small.items() if label not in shared}
            decision["rejected"] = own | decision["rejected"]

    def _take_lease(
        self, endpoint: Endpoint, route: Route, context: RoutingContext, partition: int, decision: Decision
    ) -> Lease:
        """The decision gets all that recovery needs in order to take the lease again from the journal."""
        tokens_in, tokens_out = context.input_tokens, context.output_tokens
        affinity_key, session_key = context.affinity_key, context.session_key
        decision["lease"] = {"input_tokens": tokens_in, "output_tokens": tokens_out}
        if affinity_key:
            decision["lease"]["affinity_key"] = affinity_key
        cached_tokens = None
        if context.prompt:
            cached_tokens = self._tables.prefixes.sent(
                context.request.request_id,
                context.prompt,
                endpoint.state.label,
                endpoint.target.lora,
                context.now_s,
            ).tokens
        lease = Lease(
            endpoint.target,
            partition,
            context.now_s,
            True,
            tokens_in,
            tokens_out,
            affinity_key,
            session_key,
            None,
            route.name,
            cached_tokens,
        )
        self._tables.open_lease(lease_key(context.request.request_id), lease, endpoint.state)
        if session_key:
            decision["lease"]["session_key"] = session_key
            self._tables.sessions.record(session_key, turn_of(lease, decision))
        return lease


def _cache_report(endpoint: Endpoint, context: RoutingContext) -> CacheReport:
    report: CacheReport = {"expected_tokens": context.match(endpoint).tokens}
    if cache := context.tables.prefixes.caches.get(endpoint.state.label):
        if cache.retention.capacity_tokens is not None:
            report["capacity_tokens"] = cache.retention.capacity_tokens
        if cache.retention.lifetime_s is not None:
            report["lifetime_s"] = cache.retention.lifetime_s
    return report


def _respond(text: str, decision: Decision) -> None:
    decision["reason"], decision["message"] = "fast_response", "The route answers by itself, with no model."
    decision["response"] = text


def _edit(request: Request, edits: Edits, decision: Decision) -> Request:
    request = edited(request, edits)
    if request.max_output_tokens is not None:
        decision["max_output_tokens"] = request.max_output_tokens
    return request


def turn_of(lease: Lease, decision: Decision) -> Session:
    use_reasoning, route = decision.get("use_reasoning", False), decision.get("route")
    return Session(lease.target, lease.partition, use_reasoning, route, lease.opened_s, lease.input_tokens)
