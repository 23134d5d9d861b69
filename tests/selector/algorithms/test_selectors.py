"""router_dc, automix, hybrid, gmtrouter and prompt, against values worked out by hand."""

from math import tanh

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from harness.builders import Driver, calling, document, policy_of
from selector import ConfigError, Request
from selector.model.jobs import JobOutput, NeedsJob
from selector.model.resources import ResourceMissing, Resources

PAIR = {"A": {"quality_score": 0.9, "price": 2}, "B": {"quality_score": 0.6, "price": 0}}
DESCRIBED = {"A": {"description": "east"}, "B": {"description": "north"}}
WEEK_S = 168 * 3600


class Compass(Resources):
    """Files from a dict, and an encoder that knows three words."""

    dimension, digest = 2, "sha256:compass"

    def __init__(self, files=None):
        self.files = files or {}

    def file(self, path, max_bytes):
        if path not in self.files:
            raise ResourceMissing(f"cannot read {path}")
        return self.files[path]

    def encoder(self, name):
        return self

    def encode(self, texts):
        return np.array([{"east": (1, 0), "north": (0, 1), "west": (-1, 0)}[t] for t in texts], np.float32)


def algorithm(name, **block):
    return {"type": name, name: block}


def ask_with(driver, found=None, **fields):
    request = Request(request_id=fields.pop("request_id", "r1"), **fields)
    return driver.engine.route(request, driver.now, can_wait=found is None, job_output=found)


def test_router_dc_scores_are_a_softmax_of_logistic_similarities():
    driver = Driver(DESCRIBED, algorithm("router_dc", temperature=0.5), resources=Compass())
    decision = driver.ask(embedding=[3, 4])
    # logistic(0.6 / 0.5) = 0.768525, logistic(0.8 / 0.5) = 0.832018, and logistic(0.063493 / 0.5) = 0.531704
    assert (decision["model"], decision["reason"]) == ("B", "most_similar")
    assert decision["scores"] == approx({"A": 0.468296, "B": 0.531704}, abs=1e-6)


def test_router_dc_tells_apart_matches_that_the_logistic_rounds_to_one():
    driver = Driver(DESCRIBED, algorithm("router_dc", temperature=0.001), resources=Compass())
    assert driver.ask(embedding=[3, 4])["model"] == "B"


@pytest.mark.parametrize(
    ("models", "fields", "model", "reason"),
    [
        (DESCRIBED, {"embedding": [-2, -1]}, "A", "below_min_similarity"),
        (DESCRIBED, {}, "A", "selector_unavailable"),
        (DESCRIBED, {"prompt": "north"}, "A", "selector_unavailable"),
        (DESCRIBED, {"embedding": [0, 1], "exclude": ("B",)}, "A", "only_candidate"),
        ({"A": {}, "B": {}}, {"embedding": [0, 1]}, "A", "selector_unavailable"),
    ],
)
def test_router_dc_falls_back_without_scores(models, fields, model, reason):
    decision = Driver(models, algorithm("router_dc"), resources=Compass()).ask(**fields)
    assert (decision["model"], decision["reason"], decision["scores"]) == (model, reason, {})


def test_a_model_without_a_description_cannot_win():
    driver = Driver({"A": {}, "B": {"description": "north"}}, algorithm("router_dc"), resources=Compass())
    assert driver.ask(embedding=[1, 0])["model"] == "B"
    with pytest.raises(ConfigError, match="these cards have none: A"):
        Driver({"A": {}}, algorithm("router_dc", require_descriptions=True))


@pytest.mark.parametrize(
    "embedding",
    [[1], [1, 2, 3], [0, 0], ["1", "2"], [[1], [2]], [1, None], [1, [2]], "ab", [1e300, 1], [10**400, 1]],
)
def test_an_unusable_embedding_is_refused_only_where_it_is_read(embedding):
    decision = Driver(DESCRIBED, algorithm("router_dc"), resources=Compass()).ask(embedding=embedding)
    assert (decision["status"], decision["reason"]) == ("invalid", "invalid_embedding")
    assert Driver(DESCRIBED).ask(embedding=embedding)["status"] == "selected"


def test_a_selection_that_waits_changes_nothing_until_it_is_finished():
    driver = Driver(DESCRIBED, algorithm("router_dc"), resources=Compass())
    with pytest.raises(NeedsJob) as raised:
        ask_with(driver, prompt="north")
    assert (raised.value.step, raised.value.route) == ("embed", "r")
    assert not driver.engine.tables.leases.open
    assert ask_with(driver, JobOutput(embedding=[0, 1]), prompt="north")["model"] == "B"
    assert len(driver.engine.tables.leases.open) == 1


@pytest.mark.parametrize(
    ("block", "top", "scores"),
    [
        ({}, {}, {"A": 0.462, "B": 0.66}),  # (0.9 - 0.3 * 2 / 10) / (1 + 2 * 0.5) * 1.1
        ({"cost_quality_tradeoff": 0.1}, {}, {"A": 0.88 / 1.2 * 1.1, "B": 0.66}),
        ({}, {"cost_quality_tradeoff": 0.1}, {"A": 0.484, "B": 0.66}),  # a shared default leaves the 0.5
        ({"cost_aware_routing": False}, {}, {"A": 0.9, "B": 0.6}),
        ({"verification_threshold": 0.78}, {"verification_threshold": 0.1}, {"A": 0.42, "B": 0.6}),
    ],
)
def test_automix_values(block, top, scores):
    shared = {"global": {"router": {"model_selection": {"automix": top}}}}
    assert Driver(PAIR, algorithm("automix", **block), **shared).ask()["scores"] == approx(scores)


def test_automix_rewards_a_failing_model_for_having_a_larger_one_behind_it():
    sized = {"A": PAIR["A"] | {"param_size": "70B"}, "B": PAIR["B"] | {"param_size": "7b"}}
    driver = Driver(sized, algorithm("automix"))
    driver.rate(model="B", score=0)
    # q = 0.54, v = 0.63, r = 0.5 * 0.37 * 0.9 = 0.1665, and 0.54 + 0.95 * 0.1665 * 0.37 = 0.598525
    assert driver.ask()["scores"] == approx({"A": 0.462, "B": 0.598525}, abs=1e-6)


def test_automix_values_a_model_less_with_each_bad_rating_however_many_are_larger():
    sizes = {"A": "7B", "B": "13B", "C": "34B", "D": "70B", "E": "405B"}
    driver = Driver(
        {name: {"price": 1, "param_size": size} for name, size in sizes.items()}, algorithm("automix")
    )
    values = []
    for _ in range(20):
        values.append(driver.ask()["scores"]["A"])
        driver.rate(model="A", score=0)
    assert values == sorted(set(values), reverse=True)
    assert driver.ask()["model"] != "A"


@pytest.mark.parametrize(
    ("kind", "quality", "warns"),
    [("router_dc", 0.3, True), ("router_dc", 0.8, False), ("hybrid", 0.3, False)],
)
def test_router_dc_warns_that_it_overlooks_a_wide_gap_in_quality(kind, quality, warns):
    models = {"A": DESCRIBED["A"] | {"quality_score": 0.9}, "B": DESCRIBED["B"] | {"quality_score": quality}}
    warnings = Driver(models, algorithm(kind), resources=Compass()).engine.policy.warnings
    assert any("B is rated far below A" in each for each in warnings) == warns


def test_automix_never_takes_an_unknown_price_for_free():
    assert Driver({"A": {}, "B": {"price": 1}, "C": {"price": 2}}, algorithm("automix")).ask()["model"] == "B"


def test_hybrid_ratings_follow_elo():
    block = {"router_dc_weight": 0, "automix_weight": 0, "cost_weight": 0, "normalize_scores": False}
    driver = Driver(PAIR, algorithm("hybrid", **block))
    assert driver.ask()["reason"] == "tie"
    driver.rate(model="B", loser="A")  # 1516 against 1484
    assert driver.ask()["scores"]["B"] == approx(0.545922, abs=1e-6)
    driver.rate(model="B", loser="A")  # 32 * (1 - 0.545922) = 14.5305 more: 61.061 apart
    assert driver.ask()["scores"]["B"] == approx(0.586980, abs=1e-6)


def test_hybrid_starts_ratings_from_the_domains_scores():
    domains = [{"name": "r", "model_scores": [{"model": "B", "score": 0.9}]}]
    block = {"automix_weight": 0, "cost_weight": 0, "normalize_scores": False}
    driver = Driver(PAIR, algorithm("hybrid", **block), routing={"signals": {"domains": domains}})
    assert driver.ask()["scores"] == approx({"A": 1 / 11, "B": 10 / 11})  # 1500 against 1900


def test_hybrid_blends_the_components_that_have_scores_and_favours_the_cheap():
    models = {name: PAIR[name] | DESCRIBED[name] for name in PAIR}
    driver = Driver(models, algorithm("hybrid"), resources=Compass())
    driver.rate(model="A", loser="B")
    # A leads in experience (0.3), B in automix (0.2: 0.54 against 0.4675), and B gains 1 + 0.2 * 0.5.
    without = driver.ask()
    assert without["scores"] == approx({"A": 0.6, "B": 0.44})
    assert "no match to descriptions" in without["message"]
    matched = driver.ask(embedding=[0, 1])
    assert matched["scores"] == approx({"A": 0.375, "B": 0.625 * 1.1})
    assert matched["contributions"]["B"] == approx(
        {"experience": 0, "router_dc": 0.375, "automix": 0.25, "cost": 0.0625}
    )


@pytest.mark.parametrize(
    ("found", "reason"),
    [
        (JobOutput(failure="selector_timeout"), "selector_timeout"),
        (JobOutput(embedding=[-1, -1]), "below_min_similarity"),
    ],
)
def test_hybrid_with_no_component_left_falls_back(found, reason):
    models = {name: PAIR[name] | DESCRIBED[name] for name in PAIR}
    driver = Driver(models, algorithm("hybrid", experience_weight=0, automix_weight=0), resources=Compass())
    decision = ask_with(driver, found, prompt="hi")
    assert (decision["model"], decision["reason"], decision["scores"]) == ("A", reason, {})


def test_hybrid_leans_to_the_model_with_a_warm_cache():
    driver = Driver({"A": {}, "B": {}}, algorithm("hybrid"))
    driver.ask("first", session_id="s", input_tokens=2048, exclude=("A",))
    driver.end("first")
    # reuse and mass 0.5, depth 0.25: need 0.4375, gain 0.06125, trust 0.6875
    scores = {"A": 0.5 + 0.06125 * 0.6875 * tanh(-0.153125), "B": 0.5 + 0.06125 * 0.6875 * tanh(0.7125)}
    assert driver.ask(session_id="s", input_tokens=4096)["scores"] == approx(scores)


@pytest.mark.parametrize(
    ("said", "block", "score", "reason"),
    [
        ([(0, "u", 1), (0, "u", 1)], {}, 0.6, "highest_quality"),
        ([(0, "u", 1)] * 3, {}, 0.88, "user_preference"),
        ([(0, "u", 1)] * 3, {"enable_personalization": False}, 0.6, "highest_quality"),
        ([(0, "other", 1)] * 3, {}, 0.6, "highest_quality"),
        ([(0, "u", 1), (0, "u", 1), (0, "u", 0)], {}, 0.18 + 0.7 * 6 / 11, "user_preference"),
        ([(0, "u", 0), (WEEK_S, "u", 1), (0, "u", 1)], {}, 0.18 + 0.7 * 0.8 / 1.16, "user_preference"),
        ([(0, "u", 0), *[(0, "u", 1)] * 3], {"max_interactions_per_user": 3}, 0.88, "user_preference"),
        ([*[(0, "u", 0.5)] * 3, (0, "peer", 1)], {}, 0.18 + 0.7 * 0.6, "user_preference"),
    ],
)
def test_gmtrouter(said, block, score, reason):
    driver = Driver(PAIR, algorithm("gmtrouter", **block) if block else {"type": "gmtrouter"})
    for later_s, user, rating in said:
        driver.now += later_s
        driver.rate(model="B", user_id=user, score=rating)
    decision = driver.ask(user_id="u")
    assert decision["reason"] == reason
    assert decision["scores"] == approx({"A": 0.81 if reason == "user_preference" else 0.9, "B": score})


def prompted(helper=None, **top):
    models = {"A": {}, "B": {}, "C": {}, "H": helper or {}}
    block = algorithm("prompt", model="H", instructions="Choose well.")
    return Driver(models, block, [{"model": name} for name in "ABC"], **calling() | top)


def test_the_helper_is_offered_only_eligible_candidates():
    with pytest.raises(NeedsJob) as raised:
        ask_with(prompted(), prompt="hi", exclude=("B",))
    assert (list(raised.value.job_models["pool"]), list(raised.value.job_models["named"])) == (
        ["A", "C"],
        ["H"],
    )


@pytest.mark.parametrize(
    ("found", "model", "reason"),
    [
        (JobOutput(chosen="C"), "C", "helper_choice"),
        (JobOutput(chosen="B"), "A", "selector_undeclared_candidate"),
        (JobOutput(chosen="H"), "A", "selector_undeclared_candidate"),
        (JobOutput(failure="selector_timeout"), "A", "selector_timeout"),
    ],
)
def test_the_helpers_choice_stands_only_if_it_is_eligible(found, model, reason):
    decision = ask_with(prompted(), found, prompt="hi", exclude=("B",))
    assert (decision["model"], decision["reason"]) == (model, reason)
    assert bool(decision["scores"]) == (reason == "helper_choice")


def test_a_preview_asks_no_helper():
    decision = ask_with(prompted(), prompt="hi", preview=True)
    assert (decision["model"], decision["reason"], decision["scores"]) == ("A", "selector_unavailable", {})
    assert decision["message"].startswith("A preview asks no helper")


def test_a_failing_helper_is_no_last_resort():
    driver = prompted()
    for _ in range(3):
        driver.end(model="H", status="timeout")
    decision = ask_with(driver, prompt="hi")
    assert (decision["model"], decision["reason"]) == ("A", "selector_unavailable")


def test_a_helper_that_may_not_see_the_request_is_not_asked():
    decision = ask_with(prompted({"data_classes": ["public"]}), prompt="hi", data_class="secret")
    assert (decision["model"], decision["reason"]) == ("A", "selector_unavailable")


@pytest.mark.parametrize(
    ("block", "names", "fault"),
    [
        ({"instructions": "x"}, "AB", "prompt.model: is required"),
        ({"model": "A"}, "AB", "instructions: is required"),
        ({"model": "Z", "instructions": "x"}, "AB", "'Z' is not in providers.models"),
        ({"model": "A", "instructions": "x"}, "A", "two or more"),
    ],
)
def test_prompt_faults(block, names, fault):
    with pytest.raises(ConfigError, match=fault):
        policy_of(document({name: {} for name in names}, algorithm("prompt", **block), **calling()))


def test_keys_that_no_route_reads_neither_fail_a_file_nor_change_its_version():
    plain = policy_of(document({"A": {}}))
    blocks = {"router": {"model_selection": {"hybrid": 7}}, "integrations": {"looper": {"endpoint": "no"}}}
    card, refs = {"description": ["odd"], "param_size": "7b"}, [{"model": "A", "weight": "heavy"}]
    assert policy_of(document({"A": card}, None, refs, **{"global": blocks})).version == plain.version


def test_a_description_that_a_route_reads_is_part_of_the_version():
    cards = (DESCRIBED, DESCRIBED | {"B": {"description": "west"}})
    assert len({policy_of(document(each, {"type": "router_dc"}), Compass()).version for each in cards}) == 2


@given(
    st.sampled_from(["router_dc", "hybrid", "automix", "gmtrouter"]),
    st.sets(st.sampled_from("ABC"), max_size=2),
    st.lists(st.tuples(st.sampled_from("ABC"), st.floats(0, 1)), max_size=8),
    st.tuples(st.floats(0.01, 9), st.floats(-9, 9)),
)
def test_no_selector_reaches_outside_the_eligible_pool(name, excluded, said, embedding):
    models = {"A": PAIR["A"] | DESCRIBED["A"], "B": PAIR["B"] | DESCRIBED["B"], "C": {}}
    driver = Driver(models, {"type": name}, resources=Compass())
    for model, score in said:
        driver.rate(model=model, score=score)
    decision = driver.ask(exclude=tuple(excluded), embedding=embedding)
    named = {decision["model"], *decision["scores"], *(each["model"] for each in decision["fallback_chain"])}
    assert named == set("ABC") - excluded
