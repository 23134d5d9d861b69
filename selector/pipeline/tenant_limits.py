"""A tenant's rate limits and budget: checked before the work of ranking, and reserved with the lease."""

from collections.abc import Sequence
from math import ceil, inf

from selector.algorithms.context import LiveCandidate, RoutingContext
from selector.model.decision import Decision, Refusal
from selector.model.events import Request
from selector.model.money import NANOS, nanos_of
from selector.model.specs import Model, Target
from selector.model.tenants import Tenant
from selector.model.wording import amount_text
from selector.policy import Policy, Route
from selector.tables.accounts import SHARE_WAIT_S, Account
from selector.tables.leases import lease_key
from selector.tables.ledger import Charge, Ledger

_FREE_OF_QUEUED = 0.05  # of a tenant's rates, for its requests that cannot wait


class TenantLimits:
    """Holds no state of its own. Only `reserve` and `reserve_job` change an account."""

    def __init__(self, policy: Policy, ledger: Ledger) -> None:
        self._ledger, self._models, self._version = ledger, policy.models, policy.version
        prices = [
            price
            for model in policy.models.values()
            for price in (model.price, *dict(model.price.tiers).values())
        ]
        rates = (rate or 0.0 for price in prices for rate in (price.prompt, price.completion))
        self._most_per_token = max(rates, default=0.0) / 1e6
        # A policy with a budget has all its known prices in one currency.
        self._currency = next((price.currency for price in prices if price.is_known), "USD")

    def admit(self, tenant: Tenant, context: RoutingContext, decision: Decision) -> Account | None:
        """The tenant's account. Raises Refusal if a rate limit has no room, or the budget has none at all."""
        if (account := self._ledger.account_of(context.request.tenant, tenant)) is None:
            if tenant.is_limited:
                raise Refusal(
                    "unavailable", "too_many_tenants", "There is no room to count for one more tenant."
                )
            return None
        now_s, budget_nanos = context.now_s, tenant.budget_nanos
        rpm, tpm, tokens = tenant.rpm, tenant.tpm, context.input_tokens + context.output_tokens
        if context.queue:
            rpm = rpm and rpm - int(_FREE_OF_QUEUED * rpm)
            tpm = tpm and max(tpm - int(_FREE_OF_QUEUED * tpm), min(tpm, tokens))
        blocks = account.rate_blocks(rpm, tpm, tokens, now_s)
        if budget_nanos is not None:
            # A helper spends before any model is picked, so a budget that is used up must be noticed here.
            if (left_nanos := budget_nanos - account.spent_nanos(tenant.period)) <= 0:
                blocks["budget"] = account.affordable_at_s(budget_nanos, tenant.period, 1, now_s) or now_s
            decision["budget_left"] = left_nanos / NANOS
        if blocks:
            raise self._over(tenant, *max(blocks.items(), key=lambda block: block[1]), context, decision)
        return account

    def charge(
        self,
        tenant: Tenant,
        account: Account | None,
        target: Target,
        context: RoutingContext,
        partition: int,
        decision: Decision,
    ) -> Charge:
        """What a call would reserve. Raises Refusal if the budget cannot pay for it."""
        model = self._models[target.model]
        output_tokens, nanos, known_nanos = self._likely_cost(model, context)
        self._check_budget(tenant, account, model, known_nanos, context, decision)
        return Charge(
            target,
            partition,
            context.now_s,
            context.request.tenant,
            decision.get("route"),
            self._version,
            context.input_tokens,
            output_tokens,
            context.input_tokens + context.output_tokens,
            nanos,
        )

    def reserve(
        self, charge: Charge, tenant: Tenant, account: Account | None, request: Request, decision: Decision
    ) -> None:
        lease = decision["lease"]
        if charge.nanos:
            lease["reserved_cost"] = charge.nanos / NANOS
        if charge.output_tokens != lease["output_tokens"]:
            lease["likely_output_tokens"] = charge.output_tokens
        self._ledger.reserve(lease_key(request.request_id), charge, 1, tenant, account)

    def keep_affordable_fallbacks(self, context: RoutingContext, decision: Decision) -> None:
        left = decision["budget_left"]
        if (
            left
            < (context.input_tokens + context.output_tokens * (context.request.n or 1)) * self._most_per_token
        ):
            left_nanos = nanos_of(left)
            decision["fallback_chain"] = [
                each
                for each in decision["fallback_chain"]
                if self._likely_cost(self._models[each["model"]], context)[2] <= left_nanos
            ]

    def reserve_job(
        self,
        tenant: Tenant,
        account: Account | None,
        route: Route,
        candidates: Sequence[LiveCandidate],
        context: RoutingContext,
        partition: int,
        decision: Decision,
    ) -> None:
        """Until the job's first call, hold the cost of one call to each of its models, as far as the budget goes."""
        request, nanos = context.request, 0
        if tenant.budget_nanos is not None and account is not None:
            members = (*(each.spec for each in candidates), *(route.named.candidates if route.named else ()))
            costs = [self._likely_cost(each.model, context) for each in members]
            left_nanos = tenant.budget_nanos - account.spent_nanos(tenant.period)
            cheapest = min(range(len(costs)), key=lambda n: costs[n][2])
            self._check_budget(
                tenant, account, members[cheapest].model, costs[cheapest][2], context, decision
            )
            nanos = min(left_nanos, sum(cost[1] for cost in costs))
            decision["job"]["max_cost"], decision["job"]["reserved_cost"] = left_nanos / NANOS, nanos / NANOS
        if not request.preview:
            charge = Charge(
                None, partition, context.now_s, request.tenant, route.name, self._version, 0, 0, 0, nanos
            )
            self._ledger.reserve(lease_key(request.request_id), charge, 1, tenant, account)

    def _likely_cost(self, model: Model, context: RoutingContext) -> tuple[int, int, int]:
        """A call's output tokens, its cost, and the part of that which is no guess. Only that part can refuse it."""
        price, input_tokens, replies = model.price, context.input_tokens, context.request.n or 1
        if output_tokens := context.output_tokens * replies:
            nanos = nanos_of(price.cost(input_tokens, output_tokens) or 0.0)
            return output_tokens, nanos, nanos
        output_tokens = self._ledger.likely_output_tokens(model) * replies
        known = price.cost(input_tokens, 0) if input_tokens else 0.0
        return output_tokens, nanos_of(price.cost(input_tokens, output_tokens) or 0.0), nanos_of(known or 0.0)

    def _check_budget(
        self,
        tenant: Tenant,
        account: Account | None,
        model: Model,
        nanos: int,
        context: RoutingContext,
        decision: Decision,
    ) -> None:
        if tenant.budget_nanos is None or account is None:
            return
        free_s = account.affordable_at_s(tenant.budget_nanos, tenant.period, nanos, context.now_s)
        if free_s is not None:
            what = "A call" if context.output_tokens else "The input alone of a call"
            detail = f" {what} to {model.name} could cost {amount_text(nanos / NANOS)} {self._currency}."
            raise self._over(tenant, "budget", free_s, context, decision, detail)

    def _over(
        self,
        tenant: Tenant,
        limit: str,
        free_s: float,
        context: RoutingContext,
        decision: Decision,
        detail: str = "",
    ) -> Refusal:
        if limit == "budget":
            amount = amount_text((tenant.budget_nanos or 0) / NANOS)
            what = f"budget of {amount} {self._currency} a {tenant.period}, counting its calls in flight"
        elif limit == "rpm":
            what = f"request limit of {tenant.rpm:,} a minute"
        else:
            what = f"token limit of {tenant.tpm:,} a minute"
            detail = f" It counts as {context.input_tokens + context.output_tokens:,} tokens."
        if free_s == inf:
            message = f"This request alone is larger than the tenant's {what}."
        else:
            decision["retry_after_ms"] = ceil(round((free_s - context.now_s) * 1000, 2))
            whose = "this worker's share of its" if free_s == context.now_s + SHARE_WAIT_S else "its"
            message = f"The request would take the tenant over {whose} {what}."
        return Refusal("unavailable", f"tenant_{limit}", message + detail)
