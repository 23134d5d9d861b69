"""Drives one router through one scenario."""

import heapq
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from statistics import quantiles
from typing import Any, NamedTuple

from selector.algorithms.context import Endpoint, RoutingContext
from selector.analysis.simulation.baselines import EndpointPicker, ranked_by
from selector.analysis.simulation.batching import BatchingServer
from selector.analysis.simulation.scenario import Incident, Provider, Scenario
from selector.analysis.simulation.servers import Arrival, CallOutcome, Sample, Server
from selector.engine import Engine
from selector.model.events import Completion, Request
from selector.policy import Policy
from selector.schema.diagnostics import ConfigError

MAX_ARRIVALS = 1_000_000
_NOT_SIMULATED = {
    "no_prompt": "runs a looper, and a simulation has no prompts or answers",
    "fast_response": "answers by itself, so there is no call to simulate",
}
Samples = Mapping[str, Sequence[Sample]]  # by the file name that the scenario gives


class Served(NamedTuple):
    at_s: float
    model: str | None  # None when the router refused
    ttft_ms: float | None  # None when the call failed
    missed: bool
    cost: float | None
    deployment: str | None = None
    input_tokens: int = 0
    cached_tokens: int | None = None  # None when the call failed, or its server has no cache


@dataclass
class Result:
    name: str
    requests: list[Served] = field(default_factory=list)
    without_text: int = 0  # requests whose rules or algorithm wanted a prompt, which no arrival has

    def summary(self) -> dict[str, Any]:
        count = len(self.requests)
        ttfts_ms = [each.ttft_ms for each in self.requests if each.ttft_ms is not None]
        costs = [each.cost for each in self.requests if each.ttft_ms is not None]
        summary: dict[str, Any] = {
            "router": self.name,
            "requests": count,
            "miss_rate": sum(each.missed for each in self.requests) / count,
            "failed": sum(each.model is not None and each.ttft_ms is None for each in self.requests),
            "refused": sum(each.model is None for each in self.requests),
        }
        if self.without_text:
            summary["without_text"] = self.without_text
        if len(ttfts_ms) > 1:
            cuts = quantiles(ttfts_ms, n=100, method="inclusive")
            summary |= {f"ttft_p{p}_ms": round(cuts[p - 1], 1) for p in (50, 95, 99)}
        with_cache = [each for each in self.requests if each.cached_tokens is not None]
        if input_tokens := sum(each.input_tokens for each in with_cache):
            summary["cached_share"] = sum(each.cached_tokens or 0 for each in with_cache) / input_tokens
        if costs and None not in costs:
            summary["cost_per_1k_calls"] = 1000 * sum(filter(None, costs)) / len(costs)
        return summary


def _covers(entry: Provider | Incident, model: str, deployment: str) -> bool:
    return entry.model == model and entry.deployment in (None, deployment)


class Simulation:
    """Owns the simulated servers, whose queues last for one run."""

    def __init__(self, scenario: Scenario, policy: Policy, samples: Samples, seed: int) -> None:
        self._scenario, self._policy, self._seed = scenario, policy, seed
        self.servers: dict[str, Server | BatchingServer] = {}
        self.batching_servers: dict[str, BatchingServer] = {}
        self.arrival = Arrival(0.0, 0, 0)
        for model in policy.models.values():
            for spec in model.deployments:
                label = f"{model.name}/{spec.name}"
                fitting = [each for each in scenario.providers if _covers(each, model.name, spec.name)]
                if not fitting:
                    raise ConfigError([f"The scenario has no provider for the policy's deployment {label}."])
                provider = max(fitting, key=lambda each: each.deployment is not None)
                incidents = [each for each in scenario.incidents if _covers(each, model.name, spec.name)]
                timeout_s = scenario.timeout_seconds
                if provider.batching:
                    server = BatchingServer(label, provider, provider.batching, incidents, timeout_s)
                    self.servers[label] = self.batching_servers[label] = server
                else:
                    measured = samples[provider.samples] if provider.samples else ()
                    self.servers[label] = Server(label, provider, measured, incidents, timeout_s)
        self._has_one_currency = (
            len({m.price.currency for m in policy.models.values() if m.price.cost(0, 0)}) < 2
        )
        self._result = Result("")
        self._open: dict[int, Arrival] = {}  # the calls whose outcome is not yet known, by number
        self._ending: list[tuple[float, int, Completion]] = []

    def run(self, name: str, arrivals: Iterable[Arrival], picker: EndpointPicker | None = None) -> Result:
        """With a `picker`, that ranks in place of the policy's algorithms. A simulation runs once."""
        policy, settings = (
            ranked_by(self._policy, picker) if picker else self._policy,
            self._scenario.arrivals,
        )
        engine, result = Engine(policy, seed=self._seed, worker="simulation"), self._result
        result.name = name
        ending, has_caches = self._ending, bool(self.batching_servers)
        for number, arrival in enumerate(arrivals):
            self._advance(arrival.at_s)
            while ending and ending[0][0] <= arrival.at_s:
                ends_s, _, completion = heapq.heappop(ending)
                engine.observe(completion, ends_s)
            self.arrival = arrival
            prefix_hashes = arrival.prefix_hashes() if has_caches else None
            request = Request(
                request_id=f"{self._seed}-{number}",
                route=settings.route,
                input_tokens=arrival.input_tokens,
                max_output_tokens=arrival.output_tokens if settings.declare_output else None,
                prefix_key=None if prefix_hashes else arrival.prefix_key,
                prefix_hashes=prefix_hashes,
            )
            decision = engine.route(request, arrival.at_s)
            if decision["reason"] in _NOT_SIMULATED:
                raise ConfigError(
                    [f"{name}: the route {decision['route']} {_NOT_SIMULATED[decision['reason']]}."]
                )
            if decision["status"] == "invalid":
                raise ConfigError([f"arrivals.route: {decision['message']}"])
            result.without_text += (
                "unknown_signals" in decision or decision["reason"] == "selector_unavailable"
            )
            model, deployment = decision.get("model"), decision.get("deployment")
            result.requests.append(
                Served(arrival.at_s, model, None, True, None, deployment, arrival.input_tokens)
            )
            if model is None:
                continue
            self._open[number], server = arrival, self.servers[f"{model}/{deployment}"]
            if isinstance(server, BatchingServer):
                server.submit(number, arrival, request.request_id)
            else:
                self._settle(number, server.accept(arrival, request.request_id))
        self._advance(inf)
        return result

    def _advance(self, now_s: float) -> None:
        for server in self.batching_servers.values():
            for number, outcome in server.advance(now_s):
                self._settle(number, outcome)

    def _settle(self, number: int, outcome: CallOutcome) -> None:
        """Record the outcome, and queue the completion that tells the router when the call ends."""
        arrival, served = self._open.pop(number), self._result.requests[number]
        assert served.model is not None
        completion = Completion(
            request_id=f"{self._seed}-{number}",
            status=outcome.status,
            ttft_ms=outcome.ttft_ms,
            duration_ms=(outcome.ends_s - arrival.at_s) * 1000,
            input_tokens=None if outcome.cached_tokens is None else arrival.input_tokens,
            output_tokens=arrival.output_tokens if outcome.status == "ok" else None,
            cached_tokens=outcome.cached_tokens if outcome.reports_cached_tokens else None,
            retry_after_ms=outcome.retry_after_ms,
        )
        heapq.heappush(self._ending, (outcome.ends_s, number, completion))
        tokens = arrival.input_tokens, arrival.output_tokens, outcome.cached_tokens or 0
        cost = self._policy.models[served.model].price.cost(*tokens) if any(tokens) else 0.0
        self._result.requests[number] = served._replace(
            ttft_ms=outcome.ttft_ms,
            missed=outcome.ttft_ms is None or outcome.ttft_ms > self._scenario.miss_ttft_ms,
            cost=cost if self._has_one_currency else None,
            cached_tokens=outcome.cached_tokens,
        )


class AllSeeing(EndpointPicker):
    """Knows every queue, cache, incident and draw, and takes the quickest start. No real router can."""

    def __init__(self, simulation: Simulation) -> None:
        super().__init__()
        self._simulation = simulation

    def pick(self, endpoints: list[Endpoint], context: RoutingContext) -> Endpoint:
        servers, arrival, name = (
            self._simulation.servers,
            self._simulation.arrival,
            context.request.request_id,
        )
        return min(
            endpoints,
            key=lambda endpoint: servers[endpoint.state.label].foresee(arrival, name).ttft_ms or inf,
        )
