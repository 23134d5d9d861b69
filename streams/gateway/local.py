"""The gateway's own engine. It decides every call under `--standalone`, and otherwise those that no worker answers."""

import time
from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import count
from typing import Any, Literal

from selector import Completion, Decision, Engine, Policy, Request, Started
from selector.loopers.job import Job
from selector.loopers.result import Result
from selector.model.bounded import BoundedDict
from selector.model.decision import JobModels
from selector.model.events import no_call
from selector.model.jobs import JobOutput, NeedsJob
from selector.model.money import DAY_S, nanos_of
from selector.model.specs import Deployment, Target
from selector.model.tenants import tenant_of
from selector.pipeline.availability import Blocks
from selector.policy import Route
from selector.replication.snapshot import redo
from selector.tables.accounts import UsageRow
from selector.tables.deployments import DeploymentState
from selector.tables.leases import lease_key
from streams.providers.http import ProviderClient
from streams.providers.pool_watch import PoolWatch
from streams.runner.calls import execute
from streams.runner.jobs import ask_helper, run_looper
from streams.runner.pauses import Pause
from streams.wire.job_headers import JobHeader

LIMITS = frozenset({"rpm", "tpm", "max_inflight", "headroom_requests", "headroom_tokens"})
_HEARD_S = 5.0  # by when every worker should have counted a fallback
_MAX_RECENT_FALLBACKS = 4096
_MAX_PAUSES = 256  # each can hold most of a megabyte
_NO_MORE_SIGNALS = JobOutput(signals={})


class LocalEngine:
    """Owns the engine. It follows the workers' decisions too, so it knows this gateway's own calls and no others.

    It admits `share` of each rate limit, and of what a worker last said was left of a budget.
    """

    def __init__(self, policy: Policy, share: float, name: str, seed: int, client: ProviderClient) -> None:
        self._share, self._client = share, client
        self._whole = policy
        self._fallback_s: BoundedDict[str, float] = BoundedDict(_MAX_RECENT_FALLBACKS)  # by account
        self._engine = Engine(_with_share(policy, share), seed=seed, worker=name)
        self._pauses: BoundedDict[int, Pause] = BoundedDict(_MAX_PAUSES)
        self._pause_numbers = count()
        self.on_job_report: Callable[[Started | Completion], None] = self.observe

    def pool_watch(self, reads_queues: bool) -> PoolWatch:
        return PoolWatch(self._client, lambda: self._engine.policy, self._engine, reads_queues)

    def deployments_of(self, model: str) -> Collection[str]:
        """With a pool's replicas in its backend's place."""
        state = self._engine.tables.models.get(model)
        return state.deployments.keys() if state else ()

    def adopt(self, policy: Policy) -> None:
        self._engine.reload(_with_share(policy, self._share))
        self._whole = policy

    def advance(self) -> None:
        self._engine.advance(time.time())

    def observe(self, event: Started | Completion) -> None:
        self._engine.observe(event, time.time())

    def reservation(self, event: Completion) -> dict[str, int]:
        """The size of a call that is still open, as fields of its completion."""
        tables, key = self._engine.tables, lease_key(event.request_id, event.attempt)
        if (held := tables.ledger.open.get(key) or tables.leases.open.get(key)) is None:
            return {}
        return {"reserved_input_tokens": held.input_tokens, "reserved_output_tokens": held.output_tokens}

    def limits_reached(self, label: str, decision: Decision, by_worker: bool) -> Blocks:
        """The limits that this gateway's calls leave no room in. The share is only for calls that it decided."""
        if (state := self._state_of(label)) is None:
            return {}
        if by_worker and (spec := self._whole_spec(state)):
            limits = replace(state.spec, rpm=spec.rpm, tpm=spec.tpm, max_inflight=spec.max_inflight)
            state = replace(state, spec=limits)
        lease, now_s = decision["lease"], self._engine.tables.advance(time.time())
        blocks = state.blocks(lease["input_tokens"], lease["output_tokens"], now_s)
        return {name: free_s for name, free_s in blocks.items() if name in LIMITS}

    def budget_reached(self, model: str, decision: Decision, by_worker: bool) -> Blocks:
        """As in a decision, only the part of the cost that is no guess can refuse a call."""
        policy, tables, lease = self._engine.policy, self._engine.tables, decision["lease"]
        tenant = tenant_of(policy.tenants, name := decision.get("tenant"))
        if tenant is None or tenant.budget_nanos is None or model not in policy.models:
            return {}
        # With an output budget, the likely tokens are that budget for each of the `n` replies.
        output_tokens = lease["output_tokens"] and lease.get("likely_output_tokens", lease["output_tokens"])
        nanos = nanos_of(policy.models[model].price.cost(lease["input_tokens"], output_tokens) or 0.0)
        if not nanos or (account := tables.ledger.account_of(name, tenant)) is None:
            return {}
        account.advance(tables.now_s)
        # `follow` has put only the share of what was left into the account.
        rest = (1 - self._share) * decision.get("budget_left", 0.0) if by_worker else 0.0
        free_s = account.affordable_at_s(
            tenant.budget_nanos + nanos_of(rest), tenant.period, nanos, tables.now_s
        )
        return {} if free_s is None else {"tenant_budget": free_s}

    def note_fallback(self, label: str) -> None:
        if (state := self._state_of(label)) and state.account:
            self._fallback_s.put(state.account.name, time.time())

    def used_up_by_fallbacks(self, decision: Decision) -> Blocks | None:
        """Call before `follow`. A worker may give away room that a fallback took a moment ago."""
        if not self._fallback_s or "lease" not in decision:
            return None
        state = self._engine.tables.deployment(Target(decision["model"], decision["deployment"], None, None))
        if (
            not (state and state.account)
            or time.time() > self._fallback_s.get(state.account.name, 0) + _HEARD_S
        ):
            return None
        blocks = self.limits_reached(state.label, decision, by_worker=True)
        return {name: blocks[name] for name in ("rpm", "tpm") if name in blocks}

    def _state_of(self, label: str) -> DeploymentState | None:
        """A model's name may hold slashes too."""
        targets = (Target(label[:n], label[n + 1 :], None, None) for n, c in enumerate(label) if c == "/")
        return next(filter(None, map(self._engine.tables.deployment, targets)), None)

    def _whole_spec(self, state: DeploymentState) -> Deployment | None:
        model = self._whole.models.get(state.label.removesuffix(f"/{state.spec.name}"))
        return model.deployment(state.spec.name) if model else None

    def follow(self, decision: Decision) -> None:
        tables = self._engine.tables
        now_s = tables.advance(time.time())
        if "lease" in decision:
            redo(tables, [decision], 0)
        if "budget_left" not in decision:
            return
        tenant = tenant_of(self._engine.policy.tenants, name := decision.get("tenant"))
        if tenant and tenant.budget_nanos and (account := tables.ledger.account_of(name, tenant)):
            # The reservation counts in full, since its completion will correct it in full.
            reserved = decision["lease"].get("reserved_cost", 0.0) if "lease" in decision else 0.0
            spent_nanos = max(
                0, tenant.budget_nanos - nanos_of(decision["budget_left"] * self._share - reserved)
            )
            account.load(UsageRow(account.name, 0, [], (int(now_s // DAY_S), spent_nanos, 0), 0))

    async def decide(self, request: Request) -> Decision:
        try:
            # The gateway has computed the signals that it could, so only a helper is waited for.
            return self._engine.decide(
                request,
                time.time(),
                can_wait=request.prompt is not None,
                job_output=_NO_MORE_SIGNALS if request.prompt is not None else None,
            )
        except NeedsJob as needed:
            job = self._job("prompt", needed.recipe, needed.route, needed.job_models)
        output = await ask_helper(request, 0, *job, self._execute)
        return self._engine.decide(request, time.time(), job_output=output)

    async def result(self, request: Request, decision: Decision) -> Result:
        job = self._job("looper", decision.get("recipe", "default"), decision["route"], decision["job"])
        if not (result := await run_looper(request, 0, *job, self._execute, self))["calls"]:
            self.observe(no_call(request.request_id))
        return result

    def _job(
        self, step: Literal["prompt", "looper"], recipe: str, route: str, models: JobModels | None
    ) -> tuple[JobHeader, Policy, Route | None]:
        policy = self._engine.policy
        header = JobHeader(
            version=1,
            step=step,
            recipe=recipe,
            route=route,
            policy_version=policy.version,
            offset=0,
            crew=models,
        )
        return header, policy, policy.recipes[recipe].routes.get(route)

    async def _execute(self, job: Job, partition: int) -> Result:
        return await execute(job, self._client, self.on_job_report)

    async def keep_pause(self, partition: int, pause: Pause) -> int:
        self._pauses.put(number := next(self._pause_numbers), pause)
        return number

    async def read_pause(self, partition: int, offset: int) -> Pause | None:
        return self._pauses.get(offset)


def _with_share(policy: Policy, share: float) -> Policy:
    """A rate limit is rounded down, but not below 1."""

    def shares(holder: object, *limits: str) -> dict[str, Any]:
        return {name: max(1, int(limit * share)) for name in limits if (limit := getattr(holder, name))}

    models = {
        name: replace(
            model,
            deployments=tuple(
                replace(d, **shares(d, "rpm", "tpm", "max_inflight")) for d in model.deployments
            ),
        )
        for name, model in policy.models.items()
    }
    tenants = {
        name: replace(tenant, **shares(tenant, "rpm", "tpm", "budget_nanos"))
        for name, tenant in policy.tenants.items()
    }
    # Only the cluster's accounts count the picks that `follow` redoes.
    return replace(policy, models=models, tenants=tenants, limits_scope=policy.limits_scope and "cluster")
