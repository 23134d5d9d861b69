"""The prompts that a deployment has been sent, and has yet to read before it can start on another."""

from math import inf

_MAX_WAITING = 256
# Before any evidence half of the backlog is taken to delay a call. This is the weight of that guess, in calls.
_GUESS, _GUESS_WEIGHT = 0.5, 0.5
_MAX_SHARE = 1.5
_MEMORY = 0.99


class PrefillQueue:
    """Nobody reports a first token as it comes, so the queue is worked out from what was sent and when.

    One server reads prompts in turn, while a hosted provider reads them side by side. `share` is learnt between
    the two: how much of the backlog a new call really waits for.
    """

    def __init__(self) -> None:
        self.empty_at_s = -inf
        self.share = _GUESS
        self._waiting: dict[str, tuple[float, float]] = {}  # by lease key, when it was sent and its prefill
        self._delay = self._backlog = 0.0

    def backlog_s(self, now_s: float) -> float:
        return self.empty_at_s - now_s if self.empty_at_s > now_s else 0.0

    def add(self, key: str, prefill_s: float, now_s: float) -> None:
        self.empty_at_s = max(self.empty_at_s, now_s) + prefill_s
        self._waiting[key] = now_s, prefill_s
        if len(self._waiting) > _MAX_WAITING:
            del self._waiting[next(iter(self._waiting))]

    def withdraw(self, key: str, now_s: float) -> None:
        """For a call that failed, and so may never have been read."""
        if (call := self._waiting.pop(key, None)) and self.empty_at_s > now_s:
            self.empty_at_s -= call[1]

    def began(self, key: str, first_token_s: float) -> None:
        """This call and all before it were read by then, which corrects the errors that have added up."""
        waiting = self._waiting
        if key not in waiting:
            return
        while key in waiting:
            del waiting[next(iter(waiting))]
        empty_at_s = first_token_s
        for sent_s, prefill_s in waiting.values():
            empty_at_s = (empty_at_s if empty_at_s > sent_s else sent_s) + prefill_s
        self.empty_at_s = empty_at_s

    def learn(self, backlog_s: float, base_s: float, ttft_s: float) -> None:
        """Least squares in relative terms. The delay is clipped, so that one stall teaches little."""
        whole_s = base_s + backlog_s
        backlog, delay = backlog_s / whole_s, min(2.0, (ttft_s - base_s) / whole_s)
        self._delay = _MEMORY * self._delay + backlog * delay
        self._backlog = _MEMORY * self._backlog + backlog * backlog
        share = (self._delay + _GUESS * _GUESS_WEIGHT) / (self._backlog + _GUESS_WEIGHT)
        self.share = min(_MAX_SHARE, max(0.0, share))
