"""The selection algorithms, by the name that `algorithm.type` gives them."""

from selector.algorithms.adaptive import Adaptive
from selector.algorithms.base import Ranker
from selector.algorithms.latency_aware import LatencyAware
from selector.algorithms.multi_factor import MultiFactor
from selector.algorithms.static import Static

ALGORITHMS: dict[str, type[Ranker]] = {
    "static": Static,
    "latency_aware": LatencyAware,
    "multi_factor": MultiFactor,
    "adaptive": Adaptive,
}
# Types that the format has and this release lacks. A route of one loads, warns and answers `unavailable`.
UNBUILT = "router_dc hybrid automix gmtrouter prompt knn kmeans svm mlp confidence ratings remom fusion workflows elo rl_driven"
