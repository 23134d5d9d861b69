"""Amounts, times and lists as they are written in messages."""

from collections.abc import Sequence
from math import ceil

_MAX_NAMED = 8


def amount_text(amount: float) -> str:
    """Exact to the billionth that the ledger counts in, so that a cost never looks equal to a smaller remainder."""
    return f"{amount:,.9f}".rstrip("0").rstrip(".")


def duration_text(ms: int) -> str:
    """From a minute on it is rounded up, so that whoever waits this long has waited enough."""
    if ms < 1000:
        return f"{ms} ms"
    if ms < 60_000:
        return f"{ms / 1000:g} s"
    if ms < 3_600_000:
        unit, part, (whole, rest) = "min", "s", divmod(ceil(ms / 1000), 60)
    elif ms < 86_400_000:
        unit, part, (whole, rest) = "h", "min", divmod(ceil(ms / 60_000), 60)
    else:
        unit, part, (whole, rest) = "d", "h", divmod(ceil(ms / 3_600_000), 24)
    return f"{whole} {unit}" + (f" {rest} {part}" if rest else "")


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_MAX_NAMED]) + (
        f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    )
