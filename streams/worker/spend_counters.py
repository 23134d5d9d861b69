"""Tokens, cost and times of the calls that completed on this worker, under a bounded set of labels."""

from selector import Completion, Engine, Policy
from selector.model.tenants import tenant_of
from selector.tables.ledger import Charge, Usage
from streams.call_times import CallTimes

# Beyond this many sets of labels, further tenants are counted together.
MAX_SERIES = 1000
OTHER_TENANTS = "(other)"

Labels = tuple[str, str, str]  # model, route, tenant


class SpendCounters:
    """Owns the sums. Every label is a name from the policy, and an empty one stands for any other."""

    def __init__(self, engine: Engine) -> None:
        # Off for the completions that a restore reads again, which their first reader has counted.
        self.is_counting = True
        self.times = CallTimes()
        self._engine = engine
        self._policy: Policy | None = None
        self._routes: set[str | None] = set()
        self._sums: dict[Labels, list[float]] = {}  # input tokens, output tokens, cost
        engine.tables.ledger.watch(self._add)

    def cost(self) -> dict[tuple[str, ...], float]:
        models = self._engine.policy.models
        return {
            (*labels, models[labels[0]].price.currency): sums[2]
            for labels, sums in self._sums.items()
            if labels[0] in models and models[labels[0]].price.is_known
        }

    def tokens(self) -> dict[tuple[str, ...], float]:
        return {
            (*labels, direction): sums[n]
            for labels, sums in self._sums.items()
            for n, direction in enumerate(("input", "output"))
        }

    def _add(self, _: str, charge: Charge, usage: Usage, completion: Completion | None) -> None:
        if completion is None or charge.target is None or not self.is_counting:
            return
        if (policy := self._engine.policy) is not self._policy:
            self._policy, self._routes = policy, {route.name for route in policy.all_routes()}
        if completion.outcome() == "ok":
            self.times.add(policy, charge.target.model, charge.target.deployment, completion)
        tenant = tenant_of(policy.tenants, charge.tenant) if policy.tenants else None
        labels = (
            charge.target.model if charge.target.model in policy.models else "",
            charge.route if charge.route and charge.route in self._routes else "",
            tenant.name if tenant else "",
        )
        if (sums := self._sums.get(labels)) is None:
            if tenant and len(self._sums) >= MAX_SERIES:
                labels = (*labels[:2], OTHER_TENANTS)
            sums = self._sums.setdefault(labels, [0, 0, 0.0])
        sums[0] += usage.input_tokens
        sums[1] += usage.output_tokens
        sums[2] += usage.cost or 0.0
