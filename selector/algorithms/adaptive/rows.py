"""What `adaptive` ranks: a row for each endpoint."""

from selector.algorithms.context import Endpoint, LiveCandidate

# One endpoint's prediction, always unpacked by these names: (risk, latency to rank by, predicted TTFT, position of
# its candidate in the pool, endpoint). A named tuple would cost 0.3 us for each endpoint of each request.
Row = tuple[float, float, float | None, int, Endpoint]
Probe = tuple[LiveCandidate, Endpoint]
