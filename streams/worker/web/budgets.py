"""How much of each tenant's budget is gone, for a bounded number of tenants."""

import heapq
from typing import NamedTuple

from selector import Engine
from selector.model.money import NANOS
from selector.model.tenants import EVERY_OTHER
from selector.tables.ledger import TENANT_PREFIX

MAX_BUDGETS = 1000


class BudgetUse(NamedTuple):
    tenant: str
    period: str
    amount: float
    spent: (
        float  # by the whole cluster, as far as this worker has heard, with what is reserved for open calls
    )


def budget_use(engine: Engine) -> list[BudgetUse]:
    """Of the declared tenants that are nearest to their budgets. `*` has the most that any one under it has spent."""
    tenants, accounts = engine.policy.tenants, engine.tables.ledger.accounts
    budgets = {name: each.budget_nanos for name, each in tenants.items() if each.budget_nanos is not None}
    spent = dict.fromkeys(budgets, 0)
    keys = accounts.by_name if EVERY_OTHER in budgets else [TENANT_PREFIX + name for name in budgets]
    for key in keys:
        if key.startswith(TENANT_PREFIX) and (account := accounts.by_name.get(key)):
            name = name if (name := key.removeprefix(TENANT_PREFIX)) in tenants else EVERY_OTHER
            if name in budgets:
                account.advance(accounts.now_s)  # so that an idle tenant's period ends too
                spent[name] = max(spent[name], account.spent_nanos(tenants[name].period))
    nearest = heapq.nlargest(MAX_BUDGETS, budgets, key=lambda name: spent[name] / max(1, budgets[name]))
    return [BudgetUse(n, tenants[n].period, budgets[n] / NANOS, spent[n] / NANOS) for n in nearest]
