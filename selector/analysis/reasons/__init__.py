"""Every code that a user can see, with its meaning and its remedy. `selector explain` and the manual read it."""

from selector.analysis.reasons import calls, decisions, records, rejections
from selector.analysis.reasons.table import Group, Reason

_REFUSALS = (decisions.UNAVAILABLE, decisions.INVALID, decisions.FAILED)
_REJECTIONS = (
    rejections.CONSTRAINTS,
    rejections.AVAILABILITY,
    rejections.GIVING_WAY,
    rejections.FLOOR_AND_SLOS,
)
GROUPS = (
    decisions.SELECTED,
    decisions.NOT_ON_MERIT,
    decisions.RUNNING,
    *_REFUSALS,
    *_REJECTIONS,
    decisions.DEPLOYMENT,
    decisions.PROTECTION,
    decisions.ADAPTATION,
    decisions.TRACE,
    calls.ANSWERS,
    calls.JOB_ERRORS,
    calls.STATUSES,
    calls.PROBLEMS,
    calls.GATEWAY,
    calls.BATCH,
    records.DEAD_LETTERS,
    records.REPORTS,
)


def _joined(*groups: Group) -> dict[str, Reason]:
    """Where two groups have a code, the later one gives its meaning."""
    return {code: reason for group in groups for code, reason in group.reasons.items()}


REFUSALS = _joined(*_REFUSALS)
REJECTIONS = _joined(*_REJECTIONS)
RESULT_ERRORS = _joined(*_REFUSALS, calls.ANSWERS, calls.STATUSES, calls.PROBLEMS, calls.JOB_ERRORS)
