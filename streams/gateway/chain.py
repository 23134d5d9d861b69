"""The order in which one call tries its deployments. A fallback's limits are checked when its turn comes."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from math import inf
from typing import Any

from selector import Completion, Decision, Started
from selector.model.decision import Choice, reported_names
from selector.model.events import no_call
from selector.pipeline.availability import Blocks
from streams.gateway.local import LIMITS, LocalEngine
from streams.gateway.requests import Asked

_UNKNOWN_WAIT_S = 1.0


def label_of(choice: Choice) -> str:
    return f"{choice['model']}/{choice['deployment']}"


class Chain:
    """Owns the choices that are left, and why each earlier one did not serve the call.

    `record` counts an event at once, so that no other call can take the room between a check and its use.
    """

    def __init__(
        self,
        asked: Asked,
        decision: Decision,
        by_worker: bool,
        local: LocalEngine,
        record: Callable[[Started | Completion], None],
    ) -> None:
        self._asked, self._decision, self._by_worker = asked, decision, by_worker
        self._local, self._record = local, record
        self._attempt = -1
        # Each with whether it may be called at its `max_inflight`.
        self._left = deque[tuple[Choice, bool]]((each, False) for each in decision["fallback_chain"])
        self._blocked: dict[str, Blocks] = {}
        self.passed_over: dict[str, str] = {}  # by deployment, a failure or a limit

    async def next(self) -> tuple[int, Choice] | None:
        """The attempt's number and its deployment, which already counts the call."""
        decision, route = self._decision, self._asked.route
        self._attempt += 1
        if not self._attempt:
            if not self._asked.first_blocks:
                return 0, decision
            self._pass_over(decision, self._asked.first_blocks)
            self._record(no_call(decision["request_id"]))
            self._attempt = 1
        await asyncio.sleep(0)  # the failed attempt's completion gives back what it reserved
        while self._left:
            choice, is_last_resort = self._left.popleft()
            blocks = self._local.limits_reached(label_of(choice), decision, self._by_worker)
            blocks |= self._local.budget_reached(choice["model"], decision, self._by_worker)
            is_only_busy = blocks.keys() == {"max_inflight"}
            if not blocks or (is_only_busy and is_last_resort):
                self.passed_over.pop(label_of(choice), None)
                self._blocked.pop(label_of(choice), None)
                names: dict[str, Any] = {**reported_names(choice)}
                self._record(Started(request_id=decision["request_id"], attempt=self._attempt, **names))
                self._local.note_fallback(label_of(choice))
                return self._attempt, choice
            self._pass_over(choice, blocks)
            if is_only_busy and "fail" not in (route.on_unavailable, route.ranker.on_no_candidates):
                self._left.append((choice, True))
        return None

    def _pass_over(self, choice: Choice, blocks: Blocks) -> None:
        self._blocked[label_of(choice)] = blocks
        self.passed_over[label_of(choice)] = max(blocks, key=blocks.__getitem__)

    def limits(self) -> tuple[list[str], float]:
        """The limits that kept the call from other deployments, and the seconds until one of those has room.

        This includes the deployments that the decision left out of the chain for a limit.
        """
        now_s, blocked = time.time(), list(self._blocked.values())
        for label, reasons in self._decision.get("rejected_deployments", {}).items():
            if label not in self.passed_over and LIMITS.issuperset(reasons):
                known = self._local.limits_reached(label, self._decision, self._by_worker)
                blocked.append(dict.fromkeys(reasons, now_s + _UNKNOWN_WAIT_S) | known)
        free_s = min((max(blocks.values()) for blocks in blocked), default=inf)
        return sorted({name for blocks in blocked for name in blocks}), max(0.0, free_s - now_s)
