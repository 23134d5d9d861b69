"""The embedded worker starts with unused rate limits, so a run may have to wait for the last one's minute to pass."""

from selector import Policy
from selector.model.tenants import tenant_of
from streams.tools.batch.plan import Plan

_MINUTE_S = 60.0


def pause_s(policy: Policy, tenant_name: str | None, plan: Plan, output_age_s: float) -> float:
    """Zero if the earlier calls and those to come would all fit in one minute of the lowest limits.

    The output does not say when or where each call began, so all count as recent, and against every limit.
    """
    if not (plan.earlier_calls and (to_call := plan.count_to_call())):
        return 0.0
    limits = [(each.rpm, each.tpm) for model in policy.models.values() for each in model.deployments]
    if tenant := tenant_of(policy.tenants, tenant_name):
        limits.append((tenant.rpm, tenant.tpm))
    calls = plan.earlier_calls + to_call
    tokens = plan.earlier_tokens * calls / plan.earlier_calls
    if any((rpm and calls > rpm) or (tpm and tokens > tpm) for rpm, tpm in limits):
        return min(_MINUTE_S, max(0.0, _MINUTE_S - output_age_s))
    return 0.0
