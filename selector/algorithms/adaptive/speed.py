"""How quickly a deployment answers when it is not queueing."""

from bisect import bisect_left, bisect_right, insort
from collections import deque
from math import exp, log, log1p
from statistics import median

_LEAST_SPREAD = 0.12
_RUN_TO_JUMP = 3
# This damps the effect of prompt length, as much as would about ten calls that showed no effect.
_SLOPE_DAMPING = 2.0


class Recent:
    """The last few values, also kept sorted."""

    def __init__(self, size: int) -> None:
        self.in_order: deque[float] = deque(maxlen=size)
        self.sorted: list[float] = []

    def add(self, value: float) -> None:
        if len(self.in_order) == self.in_order.maxlen:
            del self.sorted[bisect_left(self.sorted, self.in_order[0])]
        self.in_order.append(value)
        insort(self.sorted, value)

    def quantile(self, rank: float) -> float:
        return self.sorted[int(rank * len(self.sorted))]


def prompt_size(input_tokens: int) -> float:
    return log1p(input_tokens / 1000)


class Speed:
    """log TTFT = level + slope * (prompt size - usual size) + a residual, whose recent values are kept."""

    def __init__(self) -> None:
        self.samples = 0.0
        self.level = 0.0
        self.slope = 0.0
        self.usual_size = 0.0
        self.spread = 0.4
        self.residuals = Recent(256)
        self.size_variation = 0.0
        self._run: list[float] = []

    def base_s(self, size: float) -> float:
        return exp(self.level + self.slope * (size - self.usual_size))

    def tail(self, margin: float) -> float:
        """The probability of a residual above `margin`: the share seen, steadied by a smooth guess."""
        seen, z = self.residuals.sorted, 1.4 * margin / self.spread
        guess = 1 / (1 + exp(50.0 if z > 50.0 else -50.0 if z < -50.0 else z))  # min and max cost far more
        count = len(seen)
        return (count - bisect_right(seen, margin) + 3 * guess) / (count + 3)

    def learn(self, ttft_s: float, size: float, unqueued: float) -> bool:
        """Weighs the call by the probability that it did not queue. Returns whether the level jumped."""
        if not self.samples:
            self.samples, self.level, self.usual_size = 1.0, log(ttft_s), size
            return False
        residual, limit = log(ttft_s / self.base_s(size)), 2.5 * self.spread
        if residual < 0:
            unqueued = 1.0  # a queue never makes a call faster
        if unqueued < 0.5:
            return False
        if self._jumps(residual, max(limit, 0.5)):
            return True
        self.samples += 1
        step, clipped = unqueued * max(0.06, 1 / self.samples), min(limit, max(-limit, residual))
        offset = size - self.usual_size
        self.size_variation = 0.995 * self.size_variation + offset * offset
        self.slope = min(
            1.3, max(0.0, self.slope + clipped * offset / (self.size_variation + _SLOPE_DAMPING))
        )
        self.level += step * (clipped + self.slope * offset)
        self.usual_size += step * offset
        self.spread = max(
            _LEAST_SPREAD,
            self.spread + max(0.03, 1 / (self.samples + 3)) * (1.25 * abs(clipped) - self.spread),
        )
        return False

    def _jumps(self, residual: float, limit: float) -> bool:
        """A few far values in a row on one side are a change of level. Fewer are the tail."""
        is_far = abs(residual) > limit
        if self._run and not (is_far and (residual > 0) == (self._run[0] > 0)):
            for held in self._run:
                self.residuals.add(held)
            self._run = []
        if not is_far:
            self.residuals.add(residual)
            return False
        self._run.append(residual)
        if len(self._run) < _RUN_TO_JUMP:
            return False
        self.level += median(self._run)
        self._run = []
        return True
