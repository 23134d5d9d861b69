"""The TTFT of a deployment whose time goes into reading prompts: a call's own, and those sent before it."""

from math import inf, log

from selector.algorithms.adaptive.speed import Speed

_MAX_WAITING = 256
# A token attends to all before it. By the arithmetic of dense models from 8 to 70 billion parameters, that doubles
# its cost at a position between 30,000 and 53,000.
_DOUBLES_AT_TOKENS = 40_000
_GUESSED_S_PER_WORK = 0.05
_QUEUED_RATIO = 1.5
_MEMORY = 0.99
_LEAST_CALLS = 5
# TTFTs that differ by less than a tenth leave nothing worth explaining. A first call that opened a connection would fit.
_LEAST_VARIANCE = 0.01
# The fit comes into use, and stays in use, while it leaves at most these shares of the error of a constant TTFT.
_MOST_UNEXPLAINED = {False: 0.5, True: 0.75}
# Before any evidence all of the backlog is taken to delay a call. This is the weight of that guess, in calls.
_SHARE_GUESS_WEIGHT = 0.5
# A short prompt can share a step with a long one. Errors are measured with this added, so that they stay in proportion.
STEP_S = 0.25
# A new prompt halts every call of the batch, and waits if their memory is full. Tokens in the batch therefore count
# for this share of as many unread ones.
_BATCH_COST = 0.2


def prefill_work(input_tokens: int, cached_tokens: int) -> float:
    """In thousands of tokens at the start of a prompt."""
    attention = (input_tokens + cached_tokens) / (2 * _DOUBLES_AT_TOKENS)
    return (input_tokens - cached_tokens) / 1000 * (1 + attention)


class Prefill:
    """TTFT = overhead + rate * (own work + share * backlog), where the backlog is the work sent and not yet read.

    Nobody reports a first token as it comes, so the backlog is worked out from what was sent and when. One server
    reads prompts in turn, and has a share near 1. A hosted provider reads them side by side, and has one near 0.
    """

    def __init__(self) -> None:
        self.explains = False  # until it does, nothing else here may be relied on
        self.overhead_s, self.s_per_work, self.share = 0.0, _GUESSED_S_PER_WORK, 1.0
        self.batch_s_per_token = 0.0  # what a token of the batch under way adds to the cost of joining it
        self.errors = Speed()  # of the real TTFT over the fitted one
        self._empty_at_s = -inf
        self._waiting: dict[str, tuple[float, float]] = {}  # by lease key, when it was sent and its work
        self._sums = [0.0] * 10

    def backlog(self, now_s: float) -> float:
        return (self._empty_at_s - now_s) / self.s_per_work if self._empty_at_s > now_s else 0.0

    def ttft_s(self, work: float, backlog: float) -> float:
        fitted_s = self._fitted_s(work, backlog)
        return max(fitted_s / 2, (fitted_s + STEP_S) * self.errors.base_s(0.0) - STEP_S)

    def _fitted_s(self, work: float, backlog: float) -> float:
        return self.overhead_s + self.s_per_work * (work + self.share * backlog)

    def tail(self, predicted_s: float, limit_s: float) -> float:
        """The probability of a TTFT above the limit."""
        return self.errors.tail(log((limit_s + STEP_S) / (predicted_s + STEP_S)))

    def add(self, key: str, work: float, now_s: float) -> None:
        self._empty_at_s = max(self._empty_at_s, now_s) + work * self.s_per_work
        self._waiting[key] = now_s, work
        if len(self._waiting) > _MAX_WAITING:
            del self._waiting[next(iter(self._waiting))]

    def withdraw(self, key: str) -> None:
        """For a call that failed, and so may never have been read."""
        if call := self._waiting.pop(key, None):
            self._empty_at_s -= call[1] * self.s_per_work

    def began(self, key: str, first_token_s: float) -> None:
        """This call and all before it were read by then, which corrects the errors that have added up."""
        waiting, s_per_work = self._waiting, self.s_per_work
        if key not in waiting:
            return
        while key in waiting:
            del waiting[next(iter(waiting))]
        empty_at_s = first_token_s
        for sent_s, work in waiting.values():
            empty_at_s = (empty_at_s if empty_at_s > sent_s else sent_s) + work * s_per_work
        self._empty_at_s = empty_at_s

    def learn(self, work: float, backlog: float, ttft_s: float, unqueued: float) -> None:
        """Least squares of the error as a share of the real TTFT, so that no stall counts for more than one call."""
        if self.explains:
            ratio = (ttft_s + STEP_S) / (self._fitted_s(work, backlog) + STEP_S)
            self.errors.learn(ratio, 0.0, unqueued)
            if ratio > _QUEUED_RATIO and unqueued < 0.5:
                return  # it waited for a slot, which says nothing about prompts
        scale = 1 / (ttft_s + STEP_S)
        c, w, b = scale, work * scale, backlog * scale
        terms = 1.0, c, w, b, c * c, c * w, c * b, w * w, w * b, b * b
        self._sums = sums = [_MEMORY * each + term for each, term in zip(self._sums, terms, strict=True)]
        n, c, w, b, cc, cw, cb, ww, wb, bb = sums
        # The constant is eliminated first, which leaves two equations.
        total, w, b = n - c * c / cc, w - c * cw / cc, b - c * cb / cc
        ww, wb, bb = ww - cw * cw / cc, wb - cw * cb / cc, bb - cb * cb / cc
        guess = _SHARE_GUESS_WEIGHT * ww / n
        determinant = (ww + guess) * (bb + guess) - (wb - guess) ** 2
        if n < _LEAST_CALLS or determinant <= 1e-12 or total <= 1e-9:
            self.explains = False
            return
        own = (w * (bb + guess) - b * (wb - guess)) / determinant
        ahead = (b * (ww + guess) - w * (wb - guess)) / determinant
        by_chance = (n - 3) / (n + 3)  # a few calls fit any line
        unexplained = 1 - (own * w + ahead * b) / total
        matters = self.explains or total >= _LEAST_VARIANCE * n
        self.explains = matters and own > 0 and unexplained <= _MOST_UNEXPLAINED[self.explains] * by_chance
        if own > 0:
            self.s_per_work, self.share = own, min(1.0, max(0.0, ahead / own))
            self.overhead_s = max(0.001, (c - own * cw - ahead * cb) / cc - STEP_S)
        if self.explains:
            self.batch_s_per_token = _BATCH_COST * own / 1000 * min(1.0, 2 * self.share)
