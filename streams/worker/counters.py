"""Counts since the process began. Every key comes from the policy or from our own codes."""

from bisect import bisect_left
from collections import Counter, deque
from dataclasses import dataclass, field

from selector import Decision

DECISION_BUCKETS_S = (25e-6, 50e-6, 100e-6, 250e-6, 1e-3, 5e-3, 25e-3, 0.1)
RECENT_DECISIONS = 500


@dataclass
class Counters:
    """Owns what the metrics and the live page report. Counts only grow."""

    decisions: Counter[tuple[str, str, str, str]] = field(
        default_factory=Counter
    )  # route, model, status, reason
    rejections: Counter[tuple[str, str]] = field(default_factory=Counter)  # candidate, reason
    reports: Counter[str] = field(default_factory=Counter)
    foreign_calls: Counter[str] = field(default_factory=Counter)
    dead_letters: Counter[str] = field(default_factory=Counter)
    undelivered_replies: Counter[str] = field(default_factory=Counter)
    jobs: Counter[str] = field(default_factory=Counter)
    repeats: int = 0
    ownerless_continuations: int = 0
    deciding_s: float = 0.0
    by_bucket: list[int] = field(default_factory=lambda: [0] * (len(DECISION_BUCKETS_S) + 1))
    # As JSON, since freeing a decision's objects after they have left the processor's cache is slow.
    recent: deque[bytes] = field(default_factory=lambda: deque(maxlen=RECENT_DECISIONS))

    def add(self, decision: Decision, value: bytes, took_s: float) -> None:
        key = decision.get("route", ""), decision.get("model", ""), decision["status"], decision["reason"]
        self.decisions[key] += 1
        if rejected := decision.get("rejected"):
            for label, reasons in rejected.items():
                for reason in reasons:
                    self.rejections[label, reason] += 1
        self.deciding_s += took_s
        self.by_bucket[bisect_left(DECISION_BUCKETS_S, took_s)] += 1
        self.recent.append(value)
