"""Ten minutes of the Azure conversation trace over providers with LLMPerf's measured service times.

No public data set joins the two, so this is a construction. Slots and incidents are made up.
"""

from harness.builders import document
from selector.analysis.simulation.scenario import Scenario

TRACE = "azure-llm-2023/AzureLLMInferenceTrace_conv.csv"
USUAL = {"groq_70b": 5, "anyscale_70b": 12, "together_70b": 12, "fireworks_70b": 16, "perplexity_70b": 16}


def case(slots, *incidents, declared=None, speed=1, providers=None, **arrivals):
    return {
        "slots": slots,
        "incidents": incidents,
        "declared": declared or {},
        "speed": speed,
        "providers": providers or {},
        "arrivals": arrivals,
    }


def incident(kind, model, from_s=150, to_s=400, **keys):
    return {"kind": kind, "model": model, "from_s": from_s, "to_s": to_s} | keys


CASES = {
    "near saturation": case(
        {"groq_70b": 2, "anyscale_70b": 6, "together_70b": 6, "fireworks_70b": 6, "perplexity_70b": 6}
    ),
    "slow provider": case(USUAL, incident("slow", "anyscale_70b"), incident("slow", "groq_70b", 300, 500)),
    "429 and 5xx storms": case(
        USUAL,
        incident("throttle", "groq_70b", 100, 300, share=0.7),
        incident("errors", "anyscale_70b", 250, 500, share=0.4),
    ),
    "hang": case(USUAL, incident("hang", "anyscale_70b"), incident("hang", "groq_70b", 350, 500)),
    "huge tail": case({"replicate_70b": 64, "anyscale_70b": 10, "together_70b": 10, "fireworks_70b": 12}),
    "few slots, undeclared": case(
        {"groq_70b": 1, "anyscale_70b": 3, "fireworks_70b": 32, "perplexity_70b": 32}
    ),
    "few slots, overstated": case(
        {"groq_70b": 1, "anyscale_70b": 3, "fireworks_70b": 32, "perplexity_70b": 32},
        declared={"groq_70b": 32, "anyscale_70b": 32, "fireworks_70b": 32, "perplexity_70b": 32},
    ),
    "honest limits, slow provider": case(USUAL, incident("slow", "together_70b"), declared=USUAL),
    "slots lost, then back": case(
        USUAL,
        incident("slots", "together_70b", 100, 250, slots=3),
        incident("slots", "groq_70b", 300, 450, slots=2),
        incident("slots", "anyscale_70b", 350, 550, slots=4),
        speed=1.2,
    ),
    "short queues": case(USUAL, providers={"queue_limit": 1}, speed=1.7),
    "7b, some calls hang": case(
        {"anyscale_7b": 10, "together_7b": 14, "fireworks_7b": 30, "lepton_7b": 30, "replicate_7b": 40},
        incident("hang", "anyscale_7b", 120, 260, share=0.3),
        speed=3,
    ),
    "70b at three times the rate": case(
        {"groq_70b": 8, "anyscale_70b": 20, "together_70b": 20, "bedrock_70b": 50, "replicate_70b": 64},
        incident("errors", "groq_70b", 300, 400, share=0.3),
        speed=3,
    ),
}
# Written before the algorithm was first run and looked at only once it was settled, as a check on overfitting.
HELD_OUT = {
    "slots cut": case(
        USUAL, incident("slots", "anyscale_70b", slots=2), incident("slots", "groq_70b", slots=1), speed=1.3
    ),
    "429 when full": case(USUAL, providers={"queue_limit": 0}, speed=1.5),
    "long prompts, no budget": case(
        USUAL,
        incident("slow", "groq_70b", factor=4),
        providers={"prefill_ms_per_1k_tokens": 200},
        declare_output=False,
    ),
    "13b at four times the rate": case(
        {"anyscale_13b": 12, "together_13b": 20, "fireworks_13b": 40, "bedrock_13b": 40, "replicate_13b": 64},
        incident("hang", "together_13b", 200, 300, share=0.5),
        speed=4,
    ),
}


def build(name, seed, algorithm):
    """The scenario and the policy. Each seed takes another stretch of the trace, and another order of models."""
    keys = (CASES | HELD_OUT)[name]
    scenario = Scenario.model_validate(
        {
            "name": name,
            "arrivals": {
                "trace": TRACE,
                "skip_seconds": seed * (3400 - 600 * keys["speed"]) / 4,
                "speed": keys["speed"],
            }
            | keys["arrivals"],
            "providers": [
                {"model": model, "samples": f"llmperf/individual/{model}.json", "slots": slots}
                | keys["providers"]
                for model, slots in keys["slots"].items()
            ],
            "incidents": keys["incidents"],
        }
    )
    models = list(keys["slots"])
    models = models[seed % len(models) :] + models[: seed % len(models)]
    return scenario, document(
        {m: {"backend_refs": [{"max_inflight": keys["declared"].get(m)}]} for m in models}, algorithm
    )
