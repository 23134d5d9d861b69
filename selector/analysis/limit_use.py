"""How much of each rate limit and budget is used."""

from collections.abc import Iterator
from heapq import nlargest
from itertools import islice
from typing import Any

from selector.engine import Engine
from selector.model.money import NANOS
from selector.model.tenants import EVERY_OTHER, Tenant
from selector.tables.accounts import Account
from selector.tables.ledger import TENANT_PREFIX

MAX_ROWS = 50
# Reading stalls the worker, and `*` can cover 100,000 tenants.
MAX_UNLISTED_ACCOUNTS = 2000
Row = dict[str, Any]


def limit_use(engine: Engine) -> dict[str, Any]:
    """The fullest limits first, with counts of the rows left out and of the accounts that were not read."""
    accounts, tenants = engine.tables.ledger.accounts.by_name, engine.policy.tenants
    seen, now_s = engine.telemetry(), engine.tables.now_s
    read = {name: accounts.get(TENANT_PREFIX + name) for name in tenants if name != EVERY_OTHER}
    unread = 0
    if EVERY_OTHER in tenants and tenants[EVERY_OTHER].is_limited:
        unread = max(0, len(accounts) - MAX_UNLISTED_ACCOUNTS)
        for key, each in islice(accounts.items(), MAX_UNLISTED_ACCOUNTS):
            if key.startswith(TENANT_PREFIX):
                read[key.removeprefix(TENANT_PREFIX)] = each
    rows = [row | {"scope": seen.get("limits", "worker")} for row in _deployment_rows(engine)]
    for name, account in read.items():
        for row in _tenant_rows(tenants.get(name) or tenants[EVERY_OTHER], account, now_s):
            rows.append({"kind": "tenant", "name": name, **row, "scope": seen.get("tenant_limits", "worker")})
    return {
        "fullest": nlargest(MAX_ROWS, rows, key=used_share),
        "left_out": max(0, len(rows) - MAX_ROWS),
        "unread_accounts": unread,
    }


def used_share(row: Row) -> float:
    """A budget of 0 is always used up."""
    return float(row["used"] / row["allowed"]) if row["allowed"] else 1.0


def _rows(**limits: tuple[int, int | None]) -> Iterator[Row]:
    for limit, (used, allowed) in limits.items():
        if allowed:
            yield {"limit": limit, "used": used, "allowed": allowed}


def _deployment_rows(engine: Engine) -> Iterator[Row]:
    for model in engine.tables.models.values():
        for state in model.deployments.values():
            if not ((spec := state.spec).is_limited and spec.enabled):
                continue
            state.blocks(0, 0, engine.tables.now_s)  # drops what has left the minute
            if account := state.account:
                requests, tokens, calls = account.requests.total, account.tokens.total, account.calls.total
            else:
                requests, tokens, calls = state.headroom.requests, state.headroom.tokens, state.inflight
            for row in _rows(
                rpm=(requests, spec.rpm), tpm=(tokens, spec.tpm), max_inflight=(calls, spec.max_inflight)
            ):
                yield {"kind": "deployment", "name": state.label, **row}


def _tenant_rows(tenant: Tenant, account: Account | None, now_s: float) -> Iterator[Row]:
    requests = tokens = nanos = 0
    if account:
        account.advance(now_s)
        requests, tokens = account.requests.total, account.tokens.total
        nanos = account.spent_nanos(tenant.period)
    yield from _rows(rpm=(requests, tenant.rpm), tpm=(tokens, tenant.tpm))
    if tenant.budget_nanos is not None:
        allowed = tenant.budget_nanos / NANOS
        yield {"limit": "budget", "used": nanos / NANOS, "allowed": allowed, "period": tenant.period}
