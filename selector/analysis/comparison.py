"""How the decisions of two policies differ on the same traffic."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from selector.analysis.shadow import CHOICE
from selector.model.decision import Decision
from selector.policy import Policy

_PARTS_OF_A_CHOICE = {
    "deployment": "deployment",
    "reasoning_effort": "reasoning effort",
    "lora_name": "LoRA adapter",
}


@dataclass
class Side:
    policy: Policy
    shares: Counter[str] = field(default_factory=Counter)
    refusals: Counter[str] = field(default_factory=Counter)
    other_answers: Counter[str] = field(default_factory=Counter)  # jobs and fixed responses
    costs: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))  # by currency
    unpriced: int = 0

    def add(self, decision: Decision) -> None:
        if "model" not in decision:
            is_answered = decision["status"] in ("selected", "running")
            (self.other_answers if is_answered else self.refusals)[decision["reason"]] += 1
            self.unpriced += decision["status"] == "running"
            return
        self.shares[decision["model"]] += 1
        size, price = decision.get("lease"), self.policy.models[decision["model"]].price
        is_sized = size and (size["input_tokens"] or size["output_tokens"])
        if (
            size
            and is_sized
            and (cost := price.cost(size["input_tokens"], size["output_tokens"])) is not None
        ):
            self.costs[price.currency] += cost
        else:
            self.unpriced += 1

    def summary(self) -> dict[str, Any]:
        return {
            "policy_version": self.policy.version,
            "models": dict(self.shares),
            "other_answers": dict(self.other_answers),
            "refusals": dict(self.refusals),
            "cost": sum(self.costs.values(), 0.0)
            if len(self.costs) < 2
            else None,  # currencies are never added up
            "costs": dict(self.costs),
            "unpriced_requests": self.unpriced,
        }


class Comparison:
    """Owns the counts for both policies. Each request is added to both or to neither."""

    def __init__(self, before: Policy, after: Policy) -> None:
        self.before, self.after = Side(before), Side(after)
        self.requests = self.unjudged = 0
        self._unjudged_needs: Counter[str] = Counter()
        self.changes: Counter[tuple[str, str, str]] = Counter()

    def add_unjudged(self, needs: list[str]) -> None:
        """A request that one of the policies could not decide as it would have live. It is in no other figure."""
        self.unjudged += 1
        self._unjudged_needs.update(set(needs))

    def add(self, before: Decision, after: Decision) -> dict[str, Any] | None:
        """Returns the change, if there is one."""
        self.requests += 1
        self.before.add(before)
        self.after.add(after)
        if not after["live"]["changed"]:
            return None
        why = _why(before, after)
        self.changes[_outcome(before), _outcome(after), why] += 1
        sides = {
            name: {
                key: decision.get(key) for key in (*CHOICE, "route", "reason", "message") if key in decision
            }
            for name, decision in (("before", before), ("after", after))
        }
        return {"type": "change", "request_id": before["request_id"], "why": why, **sides}

    def summary(self) -> dict[str, Any]:
        return {
            "type": "summary",
            "requests": self.requests,
            "changed": self.changes.total(),
            "unjudged": self.unjudged,
            "unjudged_needs": dict(sorted(self._unjudged_needs.most_common(20))),
            "changes": [
                {"from": a, "to": b, "why": why, "count": n} for (a, b, why), n in self.changes.most_common()
            ],
            "before": self.before.summary(),
            "after": self.after.summary(),
            "note": "The recorded latencies belong to the old choices. Nobody measured how the new ones would have done.",
        }


def _outcome(decision: Decision) -> str:
    if "model" not in decision:
        return f"({decision['status']})"
    model, deployment = decision["model"], decision["deployment"]
    return model if model == deployment else f"{model}/{deployment}"


def _why(before: Decision, after: Decision) -> str:
    def rejections(decision: Decision, model: str | None) -> str:
        found = (
            reasons
            for label, reasons in decision.get("rejected", {}).items()
            if model in (label, label.partition("[")[0])
        )
        return ", ".join(next(found, ()))

    old, new = before.get("model"), after.get("model")
    if before.get("route") != after.get("route"):
        return f"the route is now {after.get('route', 'the default')}"
    if old == new:
        parts = [name for key, name in _PARTS_OF_A_CHOICE.items() if before.get(key) != after.get(key)]
        return f"the same model with another {' and '.join(parts)}" if new and parts else after["reason"]
    if reasons := rejections(after, old):
        return f"{old} is now rejected: {reasons}"
    if reasons := rejections(before, new):
        return f"{new} is no longer rejected: {reasons}"
    return f"{new} now wins: {after['reason']}" if new else after["reason"]
