"""How much of a deployment's limits queued work may take, so that it starves neither direct requests nor other queues."""

from dataclasses import dataclass, field
from math import ceil, inf

from selector.model.bounded import BoundedDict
from selector.tables.accounts import MINUTE_S

MAX_CLAIMS = 1024
# The share of each limit that is kept free: always, and in the minute after a direct request.
_ALWAYS_FREE, _FREE_FOR_DIRECT = 0.03, 0.1
# A backlog is spread over the minute, or it would leave nothing for the rest of it. This many calls go unpaced.
UNPACED_CALLS = 20
PACE_WINDOW_S = 3
# One second may have this many times its share. Otherwise a window's calls would go out together, window after window.
CATCH_UP = 1.5
# A runner asks again within a second, and a claim outlasts that by this much.
MAX_WAIT_S, _CLAIM_SLACK_S = 1.0, 0.5


@dataclass(slots=True)
class QueuedUse:
    """Owns one deployment's claims. A queue that was told to wait has one, and the oldest is served first."""

    direct_s: float = -inf  # when a request that cannot wait last could have used the deployment
    claims: BoundedDict[str, tuple[float, int]] = field(default_factory=lambda: BoundedDict(MAX_CLAIMS))

    def claim(self, queue: str, tokens: int, wait_s: float, now_s: float) -> None:
        self.claims.put(queue, (now_s + min(wait_s, MAX_WAIT_S) + _CLAIM_SLACK_S, tokens))

    def ahead_of(self, queue: str, now_s: float) -> tuple[int, int]:
        """The call, and its tokens, that another queue has a better claim to."""
        while self.claims:
            first, (until_s, tokens) = next(iter(self.claims.items()))
            if until_s > now_s:
                return (0, 0) if first == queue else (1, tokens)
            del self.claims[first]
        return 0, 0

    def usable(self, limit: int, now_s: float) -> int:
        """The part of a limit that queued work may fill. It is at least 1."""
        has_direct = now_s < self.direct_s + MINUTE_S
        return max(1, limit - (ceil(_FREE_FOR_DIRECT * limit) if has_direct else int(_ALWAYS_FREE * limit)))
