"""Admission of queued work. It never takes a last resort: where a direct request would, it is told to wait."""

from collections.abc import Iterable
from math import ceil, inf

from selector.model.decision import Decision, Refusal
from selector.model.events import Started
from selector.model.failures import MISCONFIGURED
from selector.model.money import nanos_of
from selector.model.specs import Target
from selector.model.tenants import tenant_of
from selector.policy import Policy
from selector.tables.accounts import MINUTE_S, SHARE_WAIT_S
from selector.tables.deployments import DeploymentState
from selector.tables.leases import lease_key
from selector.tables.queued import CATCH_UP, MAX_WAIT_S, PACE_WINDOW_S, UNPACED_CALLS
from selector.tables.state import Tables

_CAPACITY = {"max_inflight", "rpm", "tpm", "headroom_requests", "headroom_tokens", "rate_limited", "reserved"}
_LEAST_WAIT_S = 0.02


def queued_blocks(state: DeploymentState, queue: str, tokens: int, now_s: float) -> dict[str, float]:
    """`reserved`, if the deployment's own limits have room that is not this queue's to take."""
    spec, use, account = state.spec, state.queued, state.account
    calls_ahead, tokens_ahead = use.ahead_of(queue, now_s)
    if spec.max_inflight:
        inflight = account.calls.total if account else state.inflight
        if inflight + calls_ahead >= use.usable(spec.max_inflight, now_s):
            return {"reserved": now_s + max(_LEAST_WAIT_S, state.health.usual_call_s / max(1, inflight))}
    if not (spec.rpm or spec.tpm):
        return {}
    counts, since_s = account or state.headroom, int(now_s) - PACE_WINDOW_S
    used = (
        (account.requests.total, account.tokens.total)
        if account
        else (state.headroom.requests, state.headroom.tokens)
    )
    recent, newest, wait_s = counts.used_since(since_s), counts.used_since(int(now_s)), 0.0
    wanted = 1 + calls_ahead, tokens + tokens_ahead
    for limit, in_minute, in_window, in_second, more in zip(
        (spec.rpm, spec.tpm), used, recent, newest, wanted, strict=True
    ):
        if not limit:
            continue
        usable = use.usable(limit, now_s)
        # A request that needs nearly the whole limit is let through when nothing else is counted.
        if in_minute + more > usable and (in_minute or calls_ahead):
            wait_s = max(wait_s, SHARE_WAIT_S)
        elif newest[0] >= UNPACED_CALLS and in_second + more > CATCH_UP * usable / MINUTE_S:
            wait_s = max(wait_s, int(now_s) + 1 - now_s)
        elif recent[0] >= UNPACED_CALLS:
            early_s = (in_window + more) * MINUTE_S / usable - (now_s - since_s)
            wait_s = max(wait_s, min(early_s, int(now_s) + 1 - now_s))
    return {"reserved": now_s + wait_s} if wait_s > 0 else {}


def wait_or_refuse(
    states: Iterable[DeploymentState],
    blocked: dict[str, dict[str, float]],
    queue: str,
    tokens: int,
    now_s: float,
) -> float:
    """The seconds after which to ask again. Raises Refusal if waiting cannot help."""
    waits_s = {
        label: max(_LEAST_WAIT_S, max(blocks.values()) - now_s)
        for label, blocks in blocked.items()
        if MISCONFIGURED.isdisjoint(blocks) and blocks.get("tpm") != inf
    }
    if not waits_s:
        if any(blocks.get("tpm") == inf for blocks in blocked.values()):
            raise Refusal(
                "unavailable", "throttled", "This request alone is larger than a deployment's token limit."
            )
        raise Refusal(
            "unavailable", "unhealthy", "Every eligible deployment refuses its key or its model's name."
        )
    wait_s = min(MAX_WAIT_S, *waits_s.values())
    for state in states:
        if state.label in waits_s:
            state.queued.claim(queue, tokens, wait_s, now_s)
    return wait_s


def must_wait(decision: Decision) -> bool:
    """A budget that is spent ends the work, though the next period would pay for it."""
    wait_ms = decision.get("retry_after_ms")
    return wait_ms is not None and (decision["reason"] != "tenant_budget" or wait_ms <= 1000 * MAX_WAIT_S)


def admit_call(event: Started, queue: str, policy: Policy, tables: Tables, partition: int) -> int:
    """For a call whose deployment is chosen: a looper's, a helper's or a fallback.

    Returns 0 once it has its lease, or else the milliseconds to wait. Raises Refusal if waiting cannot help.
    """
    now_s, sizes = tables.now_s, (event.input_tokens or 0, event.max_output_tokens or 0)
    state = tables.deployment(Target(event.model or "", event.deployment, None, None))
    if state and lease_key(event.request_id, event.attempt) not in tables.leases.open:
        wait_s = _wait_for_tenant_s(event, sizes, policy, tables)
        # Whether to call a deployment that is failing is the job's own choice.
        blocks = {name: at_s for name, at_s in state.blocks(*sizes, now_s).items() if name in _CAPACITY}
        if not wait_s and (blocks := blocks or queued_blocks(state, queue, sum(sizes), now_s)):
            wait_s = wait_or_refuse([state], {state.label: blocks}, queue, sum(sizes), now_s)
        if wait_s:
            return ceil(1000 * wait_s)
        state.queued.claims.pop(queue, None)
    tables.start(event, partition)
    return 0


def _wait_for_tenant_s(event: Started, sizes: tuple[int, int], policy: Policy, tables: Tables) -> float:
    """A job counts as one request towards a tenant's `rpm`, and each of its calls towards the `tpm` and the budget."""
    tenant, ledger, now_s = tenant_of(policy.tenants, event.tenant), tables.ledger, tables.now_s
    if tenant is None or (account := ledger.account_of(event.tenant, tenant)) is None:
        return 0.0
    free_s = account.rate_blocks(None, tenant.tpm, sum(sizes), now_s).get("tpm", now_s)
    if free_s == inf:
        raise Refusal("unavailable", "tenant_tpm", "This call alone is larger than the tenant's token limit.")
    if tenant.budget_nanos is not None:
        nanos = nanos_of(policy.models[event.model or ""].price.cost(*sizes) or 0.0)
        # What the job reserved is given back when its first call starts.
        if (job := ledger.open.get(lease_key(event.parent_id or ""))) and job.target is None:
            nanos -= job.nanos
        paid_s = account.affordable_at_s(tenant.budget_nanos, tenant.period, nanos, now_s) or now_s
        if paid_s > now_s + MAX_WAIT_S:
            raise Refusal("unavailable", "tenant_budget", "The call would take the tenant over its budget.")
        free_s = max(free_s, paid_s)
    return min(MAX_WAIT_S, free_s - now_s)
