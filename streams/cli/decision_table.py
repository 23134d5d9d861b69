"""`selector replay --table`: one line for each decision, written as the decisions come."""

from collections.abc import Iterator

from rich.cells import cell_len

from selector import Decision, Policy
from streams.cli.output import printable

_HEADER = ("Request", "Route", "Choice", "Reason", "Rejected")
_REFUSED = "(refused)"
_USUAL_ID, _USUAL_REASON = 10, 22
_WIDEST = 40  # a longer cell shifts only its own line
_MAX_REJECTIONS = 4


class DecisionTable:
    """No later row is known, so the columns start as wide as the policy's names, and can only grow."""

    def __init__(self, policy: Policy, encoding: str) -> None:
        self._encoding = encoding
        routes = [route.name or "" for route in policy.all_routes()]
        choices = [
            f"{name}/{spec.name}" for name, model in policy.models.items() for spec in model.deployments
        ]
        self._widths = [
            _USUAL_ID,
            *(
                min(_WIDEST, max(map(cell_len, names)))
                for names in ([_HEADER[1], *routes], [_REFUSED, *choices])
            ),
            _USUAL_REASON,
        ]

    def lines(self, decisions: Iterator[Decision]) -> Iterator[bytes]:
        """The header waits for the first row, whose id shows how wide that column must be."""
        rows = map(self._row, decisions)
        first = next(rows, b"")
        yield self._line(*_HEADER) + first
        yield from rows

    def _row(self, decision: Decision) -> bytes:
        route = decision.get("route", "-")
        reason = decision["reason"] + (" (preview)" if decision.get("preview") else "")
        return self._line(
            decision["request_id"] or "-", route, _choice(decision), reason, _rejected(decision)
        )

    def _line(self, *values: str) -> bytes:
        encoding = self._encoding
        cells = [printable(value).encode(encoding, "backslashreplace").decode(encoding) for value in values]
        for n, cell in enumerate(cells[:-1]):
            if (width := cell_len(cell)) <= _WIDEST:
                self._widths[n] = max(self._widths[n], width)
            cells[n] += " " * (self._widths[n] - width)
        return f"{'  '.join(cells).rstrip()}\n".encode(encoding)


def _choice(decision: Decision) -> str:
    if "model" in decision:
        return f"{decision['model']}/{decision['deployment']}"
    return {"selected": "(no call)", "running": "(a job)"}.get(decision["status"], _REFUSED)


def _rejected(decision: Decision) -> str:
    """A deployment is named only where its whole model was not rejected."""
    rejected = decision.get("rejected", {})
    deployments = {
        label: reasons
        for label, reasons in decision.get("rejected_deployments", {}).items()
        if not any(label.startswith(f"{name}/") for name in rejected)
    }
    parts = [f"{label}: {', '.join(reasons)}" for label, reasons in (rejected | deployments).items()]
    if more := parts[_MAX_REJECTIONS:]:
        parts[_MAX_REJECTIONS:] = [f"and {len(more)} more"]
    return "; ".join(parts)
