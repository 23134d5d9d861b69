"""Before stage 1: the guards, which narrow where a request may go, or refuse it."""

from functools import lru_cache

from selector.model.content import whole_text
from selector.model.decision import Decision, GuardReport, Refusal
from selector.model.events import Request
from selector.model.jobs import JobOutput, NeedsJob
from selector.model.tenants import Restrictions
from selector.policy import Policy
from selector.signals.facts import Facts
from selector.signals.guards import Guard, Requirement
from selector.signals.rules import MISS

_MAX_CACHED = 4096


def apply_guards(
    policy: Policy,
    request: Request,
    restrictions: Restrictions | None,
    decision: Decision,
    found: JobOutput | None = None,
    can_wait: bool = False,
) -> Restrictions | None:
    """The tenant's restrictions, narrowed. Raises Refusal, or with `can_wait` NeedsJob."""
    facts, wanted = _facts(policy, request, found), set[str]()
    matched: list[Guard] = []
    doubted: list[str] = []
    for guard in policy.guards:
        result = guard.condition.test(facts) if guard.condition else 0.0
        if (
            result is None
            and guard.condition
            and can_wait
            and (kinds := facts.pending(guard.condition.needs))
        ):
            wanted |= kinds
        elif result != MISS and (result is not None or guard.matches_unknown):
            matched.append(guard)
            doubted += [guard.name] * (result is None)
    refusing = next((guard for guard in matched if guard.require is None), None)
    if wanted and refusing is None:
        for_composers = policy.recipes["default"].composer_kinds if "complexity" in wanted else ()
        raise NeedsJob("signals", guard_kinds=wanted.union(for_composers))
    decision["guards"] = _report(facts, matched, doubted)
    if refusing:
        why = ", because a signal that it needs is unknown" if refusing.name in doubted else ""
        raise Refusal("unavailable", "guard_refused", f"The guard {refusing.name} refuses this request{why}.")
    for guard in matched:
        restrictions = _narrowed(restrictions, guard.require)
    return restrictions


def without_embedded_text(request: Request) -> Request:
    """Only guards read a text that is to be embedded. If it chose the model, the vectors could not be compared."""
    return request.model_copy(update={"prompt": None}) if request.api == "embeddings" else request


def _facts(policy: Policy, request: Request, found: JobOutput | None) -> Facts:
    recipe = policy.recipes["default"]
    if request.guard_signals is not None:
        # The whole text was read elsewhere. Whatever text came here may be only a part, and must settle nothing.
        stand_in = {"signals": request.guard_signals, "messages": None, "prompt": None}
        return Facts(request.model_copy(update=stand_in), recipe.thresholds, is_whole=True)
    facts = Facts(
        request, recipe.thresholds, recipe.learned, found.guard_signals if found else None, is_whole=True
    )
    facts.text = whole_text(request)
    return facts


def _report(facts: Facts, matched: list[Guard], doubted: list[str]) -> GuardReport:
    report: GuardReport = {"matched": [guard.name for guard in matched]}
    if doubted:
        report["matched_as_unknown"] = doubted
    if known := {key: reading.report() for key, reading in facts.readings.items() if reading.known}:
        report["signals"] = known
    if unknown := [key for key, reading in facts.readings.items() if not reading.known]:
        report["unknown_signals"] = unknown
    return report


@lru_cache(_MAX_CACHED)
def _narrowed(restrictions: Restrictions | None, require: Requirement) -> Restrictions:
    """Equal arguments give the same object, and so the same cached pool."""
    return (restrictions or Restrictions()).narrowed(require.data_class, require.region, require.provider)
