"""The workloads of `benchmarks.caches`: eight batching servers of one model, and what arrives at them.

Each has a part for tuning and a part that is held out. For Mooncake's trace they are its first 20 minutes and its last
34. A made-up workload draws the two parts from different seeds.
"""

from functools import cache
from random import Random

from harness.builders import document, policy_of, public_data
from selector.analysis.simulation.scenario import Scenario
from streams.tools.traffic.simulate import arrivals_of

TRACE = "mooncake/conversation_trace.jsonl"
TRACE_PARTS_S = {"tuning": (0, 1200), "held-out": (1500, 3540)}
TRACE_TICK_S = 3  # the trace's times are rounded to about this
# Stated here, so that a change to the simulator's defaults does not move the benchmark.
SERVER = {
    "cache_tokens": 800_000,
    "step_tokens": 8192,
    "step_ms": 5,
    "decode_ms_per_sequence": 0.03,
    "decode_ms_per_1k_context_tokens": 0.035,
    "prefill_ms_per_1k_tokens": 32,
    "prefill_doubles_at_tokens": 30_000,
    "overhead_ms": 20,
}
OLDER_SERVER = SERVER | {
    "cache_tokens": 400_000,
    "step_ms": 11,
    "decode_ms_per_sequence": 0.08,
    "decode_ms_per_1k_context_tokens": 0.08,
    "prefill_ms_per_1k_tokens": 85,
}
CHAT = {"system_prompts": 32, "system_tokens": 3000, "turns": 6, "turn_seconds": 12}
MOONCAKE = {
    "mooncake, light": {"speed": 1},
    "mooncake, moderate": {"speed": 2},
    "mooncake, near saturation": {"speed": 3.3},
}
OTHERS = {
    "mooncake, moderate, times spread": {"speed": 2},
    "chat": {"rate": 36, "input_tokens": 1500, "output_tokens": 200, "conversations": CHAT},
    "hot prefix": {
        "rate": 45,
        "input_tokens": 800,
        "output_tokens": 100,
        "conversations": {"system_prompts": 200, "system_tokens": 16_000, "skew": 1.8, "turns": 1.5},
    },
    "unequal servers": {"rate": 22, "input_tokens": 1500, "output_tokens": 200, "conversations": CHAT},
}
WORKLOADS = MOONCAKE | OTHERS


@cache
def policy():
    backends = [{"name": f"s{n}"} for n in range(8)]
    return policy_of(document({"m": {"backend_refs": backends}}, {"type": "adaptive"}))


def scenario_of(name, part):
    arrivals, seconds = WORKLOADS[name], 150
    if "speed" in arrivals:
        from_s, to_s = TRACE_PARTS_S[part]
        arrivals = arrivals | {"trace": TRACE, "skip_seconds": from_s}
        seconds = (to_s - from_s) / arrivals["speed"]
    older = range(4) if name == "unequal servers" else ()
    providers = [
        {
            "model": "m",
            "deployment": f"s{n}",
            "slots": 256,
            "batching": OLDER_SERVER if n in older else SERVER,
        }
        for n in range(8)
    ]
    return Scenario.model_validate(
        {"name": name, "seconds": seconds, "arrivals": arrivals, "providers": providers}
    )


@cache
def workload(name, part):
    """The scenario and its arrivals, which are the same for every router and every run."""
    scenario, seed = scenario_of(name, part), list(TRACE_PARTS_S).index(part)
    arrivals = arrivals_of(scenario, public_data("") if scenario.arrivals.trace else None, seed)
    if name.endswith("times spread"):
        draw, tick_s = Random(seed), TRACE_TICK_S / scenario.arrivals.speed
        times_s = sorted(each.at_s + draw.random() * tick_s for each in arrivals)
        arrivals = [each._replace(at_s=at_s) for each, at_s in zip(arrivals, times_s, strict=True)]
    return scenario, arrivals
