"""The steps of one selection, in the order that `Pipeline` runs them.

No stage brings back what an earlier one removed, except where its own text says so.
"""

from selector.decision import Decision, DecisionStatus

# Candidate label to every reason that it was turned down for.
Rejections = dict[str, list[str]]


def reject(decision: Decision, more: Rejections) -> None:
    # A new dict, because the one that the hard constraints gave is cached.
    decision["rejected"] = decision["rejected"] | more


class Refusal(Exception):
    """A request that gets no model. It becomes a decision, never an error."""

    def __init__(self, status: DecisionStatus, reason: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason
