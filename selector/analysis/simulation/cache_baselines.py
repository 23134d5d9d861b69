"""The routers that are made for prefix caches: vllm-router's `cache_aware`, and llm-d's scorers."""

from collections import OrderedDict, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from selector.algorithms.context import Endpoint, RoutingContext
from selector.analysis.simulation.baselines import EndpointPicker, tie_break
from selector.analysis.simulation.batching import BatchingServer, Metrics
from selector.analysis.simulation.run import Simulation
from selector.analysis.simulation.scenario import CacheAwareSettings, LlmdSettings
from selector.analysis.simulation.servers import Prefixes


@dataclass
class SentPrefixes:
    """The blocks that a router sent to one server. The least recently sent are forgotten, a prompt's tail first."""

    _blocks: OrderedDict[Any, int] = field(default_factory=OrderedDict)
    _tokens: int = 0

    def matched_tokens(self, prefixes: Prefixes) -> int:
        length = 0
        for block in prefixes:
            if block not in self._blocks:
                break
            length = block[0]
        return length

    def add(self, prefixes: Prefixes, capacity_tokens: int) -> None:
        for position in reversed(range(len(prefixes))):
            block = prefixes[position]
            tokens = block[0] - (prefixes[position - 1][0] if position else 0)
            self._tokens += tokens - self._blocks.pop(block, 0)
            self._blocks[block] = tokens
        while self._tokens > capacity_tokens:
            self._tokens -= self._blocks.popitem(last=False)[1]


class CacheAware(EndpointPicker):
    """The longest match, unless it is short or the loads are far apart. Then the fewest calls in flight."""

    def __init__(self, simulation: Simulation, settings: CacheAwareSettings) -> None:
        super().__init__()
        self._simulation, self._settings = simulation, settings
        self._sent: defaultdict[str, SentPrefixes] = defaultdict(SentPrefixes)

    def pick(self, endpoints: list[Endpoint], context: RoutingContext) -> Endpoint:
        settings, arrival = self._settings, self._simulation.arrival
        loads = [endpoint.state.inflight for endpoint in endpoints]
        least, most = min(loads), max(loads)
        if most - least <= settings.balance_abs_threshold or most <= least * settings.balance_rel_threshold:
            matches = [self._sent[each.state.label].matched_tokens(arrival.prefixes) for each in endpoints]
            if (best := max(matches)) > settings.cache_threshold * arrival.input_tokens:
                endpoints = [each for each, match in zip(endpoints, matches, strict=True) if match == best]
        chosen = min(endpoints, key=lambda each: (each.state.inflight, tie_break(each, context)))
        self._sent[chosen.state.label].add(arrival.prefixes, settings.max_tree_tokens)
        return chosen


class Llmd(EndpointPicker):
    """The highest weighted sum of four scores, each from 0 to 1. It reads the metrics that servers publish."""

    def __init__(self, simulation: Simulation, settings: LlmdSettings) -> None:
        super().__init__()
        self._simulation, self._settings = simulation, settings
        self._servers: Mapping[str, BatchingServer] = simulation.batching_servers
        self._sent: defaultdict[str, SentPrefixes] = defaultdict(SentPrefixes)

    def pick(self, endpoints: list[Endpoint], context: RoutingContext) -> Endpoint:
        settings, arrival = self._settings, self._simulation.arrival
        metrics = {
            label: self._servers[label].scraped if label in self._servers else Metrics()
            for label in (endpoint.state.label for endpoint in endpoints)
        }
        queues = [each.waiting for each in metrics.values()]
        longest, queue_range = max(queues), max(queues) - min(queues)
        busiest = max(endpoint.state.inflight for endpoint in endpoints)

        def score(endpoint: Endpoint) -> float:
            label = endpoint.state.label
            waiting, cache_usage = metrics[label]
            return (
                settings.prefix_weight * self._matched_tokens(label) / max(1, arrival.input_tokens)
                + settings.queue_weight * ((longest - waiting) / queue_range if queue_range else 1)
                + settings.kv_cache_weight * (1 - cache_usage)
                + settings.active_request_weight * (1 - endpoint.state.inflight / max(1, busiest))
            )

        chosen = max(endpoints, key=lambda endpoint: (score(endpoint), tie_break(endpoint, context)))
        if not settings.precise and (server := self._servers.get(chosen.state.label)):
            # llm-d sizes each server's index by the number of blocks that the server publishes.
            self._sent[chosen.state.label].add(arrival.prefixes, server.cache.capacity_tokens)
        return chosen

    def _matched_tokens(self, label: str) -> int:
        arrival = self._simulation.arrival
        if self._settings.precise and label in self._servers:
            return self._servers[label].cache.cached_tokens(arrival.prefixes, arrival.at_s)
        return self._sent[label].matched_tokens(arrival.prefixes)
