"""A tenant's refusal says its amounts, and an explanation is in plain words."""

import pytest

from harness.builders import Driver
from selector.analysis.attempts import Attempt, outcome_of
from selector.analysis.explanation import describe
from selector.model.wording import amount_text, duration_text, listed

MODELS = {
    "eagle": {"pricing": {"prompt_per_1m": 3, "completion_per_1m": 12, "currency": "EUR"}},
    "sparrow": {"pricing": {"prompt_per_1m": 0.2, "completion_per_1m": 0.8, "currency": "EUR"}},
}
CALL = {"tenant": "t", "input_tokens": 2000, "max_output_tokens": 500}  # 0.012 on eagle, 0.0008 on sparrow


def limited(**limits):
    return Driver(MODELS, {"type": "static"}, tenants=[{"name": "t", **limits}])


def told(decision):
    return dict(describe(decision).stages)


def test_a_budget_refusal_gives_its_amounts_and_a_way_out_that_works():
    driver = limited(budget={"amount": 0.02, "period": "day"})
    assert "Runner-up" in told(driver.ask(**CALL))
    stages = told(driver.ask(**CALL))
    assert stages["Decision"].endswith(
        "over its budget of 0.02 EUR a day, counting its calls in flight. A call to eagle could cost 0.012 EUR."
    )
    assert stages["Budget"] == "0.008 was left."
    assert stages["Retry"] == "Ask again in 23 h 44 min, with a new id."
    assert "Runner-up" not in stages
    for field, value in (("model", "sparrow"), ("exclude", ["eagle"])):
        assert f"`{field}`" in stages["Remedy"]
        assert driver.ask(**CALL, **{field: value})["model"] == "sparrow"


def test_without_an_output_budget_only_the_input_is_priced():
    refused = limited(budget={"amount": 0.005, "period": "month"}).ask(tenant="t", input_tokens=2000)
    assert "0.005 EUR a month" in refused["message"]
    assert refused["message"].endswith("The input alone of a call to eagle could cost 0.006 EUR.")


def test_an_overspent_budget_names_no_model():
    driver = limited(budget={"amount": 0.02, "period": "day"})
    driver.end(driver.ask(**CALL)["request_id"], input_tokens=2000, output_tokens=2000)
    stages = told(driver.ask(**CALL))
    assert stages["Budget"] == "Nothing was left. The tenant was 0.01 over its budget."
    assert "eagle" not in stages["Decision"]


@pytest.mark.parametrize(
    ("limits", "fields", "ending"),
    [
        ({"rpm": 1}, {}, "over its request limit of 1 a minute."),
        ({"tpm": 3000}, {}, "over its token limit of 3,000 a minute. It counts as 2,500 tokens."),
        (
            {"tpm": 2000},
            {},
            "larger than the tenant's token limit of 2,000 a minute. It counts as 2,500 tokens.",
        ),
        (
            {"routes": []},
            {"route": "r"},
            "The route r is not one of the tenant's. The tenant may use no route.",
        ),
        ({"routes": []}, {"model": "eagle"}, "has the model eagle. The tenant may use no route."),
    ],
)
def test_a_refusal_names_the_limit(limits, fields, ending):
    driver = limited(**limits)
    driver.ask(**CALL)
    assert driver.ask(**CALL, **fields)["message"].endswith(ending)


def test_a_route_refusal_lists_the_allowed_routes():
    routes = [{"name": name, "modelRefs": [{"model": "sparrow"}]} for name in ("premium", "thrift", "batch")]
    driver = Driver(
        MODELS, routing={"decisions": routes}, tenants=[{"name": "t", "routes": ["thrift", "batch"]}]
    )
    assert driver.ask(tenant="t", route="premium")["message"] == (
        "The route premium is not one of the tenant's. The tenant may use batch, thrift."
    )


def test_the_size_is_called_an_estimate_and_the_worker_says_what_it_knew():
    driver = limited()
    stages = told(first := driver.ask(prompt="Hello"))
    assert "estimated" in stages["Size"] and "chat template" in stages["Size"]
    assert stages["Worker"].endswith("with only its own measurements. It had read no completion yet.")
    driver.end(first["request_id"])
    driver.now += 90
    assert told(driver.ask())["Worker"].endswith("was 1 min 30 s old.")


def test_the_outcome_names_the_first_call_only_after_a_fallback():
    assert outcome_of([Attempt(0, "A", "a", "ok")]) == "Served by A on a."
    assert outcome_of([Attempt(0, "A", "a", "unreported"), Attempt(1, "B", "b", "ok")]) == (
        "Served by B on b, at attempt 1. The first call, to A on a, has not been reported as ended."
    )


@pytest.mark.parametrize(
    ("ms", "text"),
    [
        (0, "0 ms"),
        (999, "999 ms"),
        (1250, "1.25 s"),
        (60_000, "1 min"),
        (60_001, "1 min 1 s"),
        (74_361_653, "20 h 40 min"),
        (30 * 86_400_000 + 1, "30 d 1 h"),
    ],
)
def test_durations(ms, text):
    assert duration_text(ms) == text


def test_amounts_are_exact_and_lists_are_bounded():
    assert [amount_text(each) for each in (0, 100, 1999.99, 1e-9)] == ["0", "100", "1,999.99", "0.000000001"]
    assert listed(list("abcdefghij")) == "a, b, c, d, e, f, g, h and 2 more"
