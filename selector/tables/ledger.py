"""Whom each call is charged to. A pick reserves, and the completion corrects."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from selector.model.bounded import BoundedDict
from selector.model.events import Completion, Started, Status
from selector.model.money import nanos_of
from selector.model.specs import Model, Target
from selector.model.tenants import EVERY_OTHER, Tenant, tenant_of
from selector.tables.accounts import MAX_ACCOUNTS, Account, Accounts
from selector.tables.leases import MAX_FINISHED, MAX_OPEN, Lease, lease_key

TENANT_PREFIX = "tenant:"
# How long a completion may take and still correct its reservation, unless twice `lease_seconds` is longer.
CORRECTABLE_S = 3600.0
_FIRST_GUESS_OUTPUT_TOKENS = 512
_LEARNING_STEP = 0.05
_SWEEP_S = 60.0
# A provider may bill such a call, and the caller often cannot say for how much.
_MAY_BE_BILLED = frozenset({"ok", "timeout", "cancelled"})


class Charge(NamedTuple):
    """One call, and what is reserved for it. Checkpoints store the fields in this order."""

    target: Target | None  # None for a looper's job, whose calls have charges of their own
    partition: int
    at_s: float
    tenant: str | None
    route: str | None
    policy_version: str | None
    input_tokens: int
    output_tokens: int  # the request's budget, or else a guess
    # What the tenant's account holds for it.
    tokens: int = 0
    nanos: int = 0
    parent_id: str | None = None  # for a job's call, the job's request


class Usage(NamedTuple):
    """What a call used. The cost is None if the model has no price."""

    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cache_write_tokens: int
    cost: float | None
    is_estimated: bool


# Gets a call's lease key first. The completion is None for a call that never reported.
OnSettled = Callable[[str, Charge, Usage, Completion | None], None]


class Ledger:
    """Owns the charges. Each reaches its tenant's account once when it is reserved, and once when it is corrected.

    Only a declared tenant's call has a charge, unless `keeps_all` is set. Its key is in `open` until its completion
    comes, and then in `settled`, which tells a later attempt whose request it was.
    """

    def __init__(self) -> None:
        self.accounts = Accounts()
        self.open: BoundedDict[str, Charge] = BoundedDict(MAX_OPEN + 1)
        self.settled: BoundedDict[str, Charge] = BoundedDict(MAX_FINISHED)
        self.keeps_all = False
        self.is_in_use = False  # whether completions need to come here
        self._on_settled: OnSettled | None = None
        self.tenants: Mapping[str, Tenant] = {}
        self.correctable_s = CORRECTABLE_S
        self._models: Mapping[str, Model] = {}
        self._usual_output: dict[str, float] = {}
        self._expire_s = self._swept_s = 0.0

    def adopt(self, models: Mapping[str, Model], tenants: Mapping[str, Tenant], lease_s: float) -> None:
        self._models, self.tenants = models, tenants
        self.is_in_use |= bool(tenants)
        self.correctable_s = max(CORRECTABLE_S, 2 * lease_s)
        self._usual_output = {name: usual for name, usual in self._usual_output.items() if name in models}

    def watch(self, on_settled: OnSettled, keeps_all: bool = False) -> None:
        """Hear of each call once, when its completion comes or is given up."""
        self._on_settled, self.keeps_all, self.is_in_use = on_settled, keeps_all, True

    def has_charge_for(self, tenant: str | None) -> bool:
        return self.keeps_all or tenant_of(self.tenants, tenant) is not None

    def unless_tenants(self, key: str) -> str | None:
        """The key, unless a tenant is charged under it."""
        charge = self.open.get(key)
        return None if charge and (charge.tenant or tenant_of(self.tenants, None)) else key

    def account_of(self, name: str | None, tenant: Tenant) -> Account | None:
        """None if `*` covers the tenant and the table of accounts is full."""
        accounts, key = self.accounts, TENANT_PREFIX + (name or "")
        if (account := accounts.by_name.get(key)) is not None:
            return account
        if len(accounts.by_name) >= MAX_ACCOUNTS and accounts.now_s >= self._swept_s + _SWEEP_S:
            self.drop_idle_accounts()
        return accounts.open(key, always=tenant.name != EVERY_OTHER)

    def drop_idle_accounts(self) -> None:
        accounts = self.accounts
        self._swept_s = accounts.now_s
        for key in [key for key in accounts.by_name if key.startswith(TENANT_PREFIX)]:
            account, tenant = accounts.by_name[key], tenant_of(self.tenants, key.removeprefix(TENANT_PREFIX))
            account.advance(accounts.now_s)
            owes = tenant and tenant.budget_nanos is not None and account.spent_nanos(tenant.period)
            if not (owes or account.requests.total or account.tokens.total):
                del accounts.by_name[key]

    def likely_output_tokens(self, model: Model) -> int:
        """For a request with no output budget, which would otherwise reserve nothing for its reply."""
        usual = round(self._usual_output.get(model.name, 0)) or _FIRST_GUESS_OUTPUT_TOKENS
        return min(usual, model.output_tokens or usual)

    def reserve(
        self,
        key: str,
        charge: Charge,
        requests: int = 1,
        tenant: Tenant | None = None,
        account: Account | None = None,
    ) -> None:
        """Pass the `tenant` and its `account` if they are at hand."""
        if key in self.open:
            self._refund(self.open.pop(key))
        self.open[key] = charge
        if self.tenants:
            self._post(charge, requests, charge.tokens, charge.nanos, tenant, account)
        if len(self.open) > MAX_OPEN:
            self._keep_reservation()

    def start(self, key: str, event: Started, target: Target, partition: int) -> None:
        """A fallback, a looper's call, or a call that went to another model than was picked."""
        if not (self.tenants or self.keeps_all) or key in self.settled:
            return
        charge = self.open.get(key) or self._inherit(event, None, target, partition, self.accounts.now_s)
        if not self.has_charge_for(charge.tenant):
            return
        if event.input_tokens is not None:
            charge = charge._replace(
                input_tokens=event.input_tokens, output_tokens=event.max_output_tokens or 0
            )
        tokens = nanos = 0
        if tenant_of(self.tenants, charge.tenant):
            model = self._models[target.model]
            if not charge.output_tokens:
                charge = charge._replace(output_tokens=self.likely_output_tokens(model))
            tokens = charge.input_tokens + charge.output_tokens
            cost = model.price.cost(charge.input_tokens, charge.output_tokens)
            nanos = charge.nanos or self._reserved_for(event) if cost is None else nanos_of(cost)
        self.reserve(key, charge._replace(target=target, tokens=tokens, nanos=nanos), requests=0)

    def complete(
        self,
        key: str,
        event: Completion,
        status: Status,
        target: Target | None,
        lease: Lease | None,
        partition: int,
        at_s: float,
    ) -> None:
        """`target` is None if the policy does not know the model."""
        if (charge := self.open.pop(key, None)) is None:
            if key in self.settled or (target is None and event.model is None):
                return
            charge = self._inherit(event, lease, target, partition, at_s)
        elif charge.target is None:
            self._refund(charge)  # a job's calls report for themselves
            return self.settled.put(key, charge)
        if target is None:
            target = Target(event.model, None, None, None) if event.model else charge.target
        if target is not charge.target:
            charge = charge._replace(target=target)
        usage = self.usage_of(charge, event, status in _MAY_BE_BILLED)
        if self.tenants and tenant_of(self.tenants, charge.tenant):
            self._correct(charge, usage, status, event)
            self.settled.put(key, charge)
        elif self.keeps_all:
            self.settled.put(key, charge)
        if self._on_settled:
            self._on_settled(key, charge, usage, event)
        if at_s >= self._expire_s:
            self.expire(at_s)

    def usage_of(self, charge: Charge, event: Completion | None, may_be_billed: bool = True) -> Usage:
        """A count that is not reported stays as reserved, unless the call failed in a way that is not billed."""
        input_tokens, output_tokens = (event.input_tokens, event.output_tokens) if event else (None, None)
        cached, written = (event.cached_tokens or 0, event.cache_write_tokens or 0) if event else (0, 0)
        is_estimated = False
        if input_tokens is None or output_tokens is None:
            is_estimated = may_be_billed or bool(input_tokens or output_tokens)
            if input_tokens is None:
                input_tokens = charge.input_tokens if is_estimated else 0
            if output_tokens is None:
                output_tokens = charge.output_tokens if may_be_billed else 0
        elif cached + written > input_tokens:
            input_tokens += cached + written  # Anthropic's and Bedrock's own count leaves out the cache
        cost: float | None = None
        if not input_tokens and not output_tokens:
            cost = None if is_estimated else 0.0
        elif charge.target and (model := self._models.get(charge.target.model)):
            cost = model.price.cost(input_tokens, output_tokens, cached, written)
        return Usage(input_tokens, output_tokens, cached, written, cost, is_estimated)

    def expire(self, at_s: float) -> None:
        """By the time of a completion and not by the clock, so that a restore after a long stop misses none."""
        self._expire_s, oldest_s = at_s + 1, at_s - self.correctable_s
        while self.open and next(iter(self.open.values())).at_s < oldest_s:
            self._keep_reservation()
        while self.settled and next(iter(self.settled.values())).at_s < oldest_s:
            self.settled.popitem(last=False)

    def keep(self, partitions: set[int]) -> None:
        for table in (self.open, self.settled):
            table.replace([item for item in table.items() if item[1].partition in partitions])

    def _keep_reservation(self) -> None:
        key, charge = self.open.popitem(last=False)
        if charge.target is None:
            return self._refund(charge)  # the job made no call
        if self._on_settled:
            self._on_settled(key, charge, self.usage_of(charge, None), None)

    def _inherit(
        self,
        event: Started | Completion,
        lease: Lease | None,
        target: Target | None,
        partition: int,
        at_s: float,
    ) -> Charge:
        """A charge for a call that has none, with nothing reserved. Its request's tenant pays, if that is known."""
        keys = (
            [lease_key(event.request_id, attempt) for attempt in range(event.attempt)]
            if event.attempt
            else []
        )
        if event.parent_id is not None:
            keys.append(parent := lease_key(event.parent_id))
            if (job := self.open.get(parent)) and job.target is None:
                self._refund(self.open.pop(parent))
                self.settled.put(parent, job)
        for key in keys:
            if first := self.open.get(key) or self.settled.get(key):
                return first._replace(
                    partition=partition, at_s=at_s, tokens=0, nanos=0, parent_id=event.parent_id
                )
        if lease:
            sizes = lease.input_tokens, lease.output_tokens
            return Charge(
                target or lease.target, partition, lease.opened_s, event.tenant, lease.route, None, *sizes
            )
        sizes = 0, 0
        if not isinstance(event, Started) and event.decided_by:
            sizes = event.reserved_input_tokens or 0, event.reserved_output_tokens or 0
        return Charge(target, partition, at_s, event.tenant, event.route, None, *sizes, 0, 0, event.parent_id)

    def _reserved_for(self, event: Started | Completion) -> int:
        """Stands in for the cost of a call to a model with no price, which is never free to a budget."""
        first = self.open.get(key := lease_key(event.request_id)) or self.settled.get(key)
        return first.nanos if first else 0

    def _correct(self, charge: Charge, usage: Usage, status: Status, event: Completion) -> None:
        nanos = charge.nanos or self._reserved_for(event) if usage.cost is None else nanos_of(usage.cost)
        self._post(charge, 0, usage.input_tokens + usage.output_tokens - charge.tokens, nanos - charge.nanos)
        if (
            status == "ok"
            and not usage.is_estimated
            and charge.target
            and charge.target.model in self._models
        ):
            usual = self._usual_output.get(name := charge.target.model, usage.output_tokens)
            self._usual_output[name] = usual + _LEARNING_STEP * (usage.output_tokens - usual)

    def _refund(self, charge: Charge) -> None:
        self._post(charge, 0, -charge.tokens, -charge.nanos)

    def _post(
        self,
        charge: Charge,
        requests: int,
        tokens: int,
        nanos: int,
        tenant: Tenant | None = None,
        account: Account | None = None,
    ) -> None:
        tenant = tenant or tenant_of(self.tenants, charge.tenant)
        if tenant is None or (account := account or self.account_of(charge.tenant, tenant)) is None:
            return
        if tenant.rpm or tenant.tpm:
            account.use(charge.partition, charge.at_s, requests, tokens)
        if nanos:
            account.spend(charge.partition, charge.at_s, nanos)
