"""LiteLLM's own router, as a picker in our simulator and as a yardstick for speed.

Install `litellm==1.114.2` in an environment of its own, beside this package. Its cooldown store keeps real
time, so in simulation its strategies choose among the deployments that our engine leaves available.
"""

import asyncio
import os
import random
import time
from contextlib import contextmanager
from functools import partial
from unittest import mock

os.environ |= {"LITELLM_OFFLINE_MODE": "true", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}

import litellm

from benchmarks.workload import LIMITS
from selector.analysis.simulation.baselines import EndpointPicker

MESSAGES = [{"role": "user", "content": "hi"}]
EPOCH_S = 1_767_225_600


def router_for(labels, strategy, is_limited=False, **arguments):
    limits = {"rpm": LIMITS["rpm"], "tpm": LIMITS["tpm"]} if is_limited else {}
    entries = [
        {
            "model_name": "pool",
            "litellm_params": {"model": "openai/gpt-4o", "api_key": "none", "api_base": "http://127.0.0.1:9"}
            | limits,
            "model_info": {"id": label, "max_input_tokens": 128_000},
        }
        for label in labels
    ]
    return litellm.Router(
        model_list=entries, routing_strategy=strategy, routing_strategy_args=arguments, num_retries=0
    )


def call_of(label, key, **more):
    parameters = {"metadata": {"model_group": "pool"}, "model_info": {"id": label}}
    return {"litellm_params": parameters, "litellm_call_id": key, "stream": True} | more


def report(logger, label, key, ttft_ms, duration_ms, tokens, at_s):
    began_s = at_s - duration_ms / 1000
    response = litellm.ModelResponse(
        usage=litellm.Usage(completion_tokens=tokens, prompt_tokens=1, total_tokens=tokens + 1)
    )
    logger.log_success_event(
        call_of(label, key, completion_start_time=began_s + ttft_ms / 1000), response, began_s, at_s
    )


@contextmanager
def simulated(strategy, policy, seed, **arguments):
    random.seed(seed)
    labels = [f"{model.name}/{spec.name}" for model in policy.models.values() for spec in model.deployments]
    router, clock = router_for(labels, strategy, **arguments), {"now_s": EPOCH_S}
    by_latency = strategy == "latency-based-routing"
    logger = router.lowestlatency_logger if by_latency else router.leastbusy_logger
    entries = {entry["model_info"]["id"]: entry for entry in router.model_list}

    class Callbacks:
        checkpoint_key = "litellm"

        def picked(self, key, lease, deployment):
            if not by_latency:
                logger.log_pre_api_call("pool", MESSAGES, call_of(deployment.label, key))

        def observe(self, key, event, status, deployment, at_s):
            if status == "ok":
                report(
                    logger,
                    deployment.label,
                    key,
                    event.ttft_ms,
                    event.duration_ms,
                    event.output_tokens,
                    EPOCH_S + at_s,
                )
            elif not by_latency:
                logger.log_failure_event(call_of(deployment.label, key), None, 0, 0)

        def closed(self, key, end):
            pass

        def advance(self, now_s):
            clock["now_s"] = EPOCH_S + now_s

    class Picker(EndpointPicker):
        estimator_kind = Callbacks

        def pick(self, endpoints, context):
            healthy = [entries[endpoint.state.label] for endpoint in endpoints]
            extra = (
                {"messages": MESSAGES, "request_kwargs": {"stream": True, "metadata": {}}}
                if by_latency
                else {}
            )
            chosen = logger.get_available_deployments("pool", healthy, **extra)["model_info"]["id"]
            return next(endpoint for endpoint in endpoints if endpoint.state.label == chosen)

    with mock.patch("time.time", lambda: clock["now_s"]):
        yield Picker()
        if by_latency:
            fed = router.health().store.get_cache("pool_map").values()
            assert any(each.get("time_to_first_token_seconds") for each in fed), (
                "the latency feed did not land"
            )
    router.retire()


_latency = partial(simulated, "latency-based-routing")
ROUTERS = {
    "LiteLLM least-busy": partial(simulated, "least-busy"),
    "LiteLLM latency": _latency,
    "LiteLLM latency, p95": partial(
        _latency, ttft_percentile=0.95, max_latency_list_size=100, lowest_latency_buffer=0.2, ttl=60
    ),
    "LiteLLM latency, wide": partial(_latency, lowest_latency_buffer=2, ttl=60),
}


def select_us(is_limited, count=200):
    """Yields the microseconds of one latency-based `select` over each further `count`, with every deployment measured.

    There are 8 deployments, or with `is_limited` 16 with `rpm` and `tpm`, which this strategy heeds. LiteLLM gets its
    quickest case: a prompt of two letters, and no `enable_pre_call_checks`, which makes it many times slower.
    """
    labels = [f"model-{n}" for n in range(16 if is_limited else 8)]
    router = router_for(labels, "latency-based-routing", is_limited)

    async def turn():
        began_s = time.perf_counter()
        for _ in range(count):
            await router.select("pool", {"stream": True, "metadata": {}}, messages=MESSAGES)
        return (time.perf_counter() - began_s) / count * 1e6

    for n in range(20 * len(labels)):
        label = labels[n % len(labels)]
        report(router.lowestlatency_logger, label, str(n), 150 + n * 7919 % 499, 2500, 150, time.time())
    try:
        with asyncio.Runner() as runner:
            runner.run(turn())  # its first calls load modules
            while True:
                yield runner.run(turn())
    finally:
        router.retire()
