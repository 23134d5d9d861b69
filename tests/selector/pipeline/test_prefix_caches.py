"""Which routes follow prefixes, and what that does to a decision."""

import pytest

from harness.builders import Driver, document, multi_factor, policy_of

REPLICAS = {"A": {"backend_refs": [{"name": name} for name in "wxyz"]}}
FOLLOWING = [
    {"type": "adaptive"},
    {"type": "static", "prefix_cache": True},
    multi_factor() | {"prefix_cache": True},
]


def turn(driver, name, number, **fields):
    hashes = [f"{name}{n}" for n in range(8 + number)]
    return driver.ask(prefix_hashes=hashes, input_tokens=1000 * len(hashes), **fields)


def converse(driver, ask=turn):
    """Each of four conversations' decisions. They take their turns in another order each time."""
    decisions = {name: [] for name in "abcd"}
    for number, order in enumerate(["abcd", "dcba", "bdac"]):
        for name in order:
            decisions[name].append(ask(driver, name, number))
        driver.now += 1
        for name in order:
            driver.end(decisions[name][-1]["request_id"], ttft_ms=300)
    return decisions.values()


@pytest.mark.parametrize("algorithm", FOLLOWING, ids=lambda algorithm: algorithm["type"])
def test_conversations_spread_and_then_stay(algorithm):
    conversations = converse(Driver(REPLICAS, algorithm))
    assert {first["deployment"] for first, *_ in conversations} == set("wxyz")
    for first, *later in conversations:
        assert {(d["deployment"], d["deployment_reason"]) for d in later} == {
            (first["deployment"], "prefix_cache")
        }
        expected = [each["prefix_cache"]["expected_tokens"] for each in (first, *later)]
        assert expected == pytest.approx([0, 8000, 9000], rel=0.1)


@pytest.mark.parametrize(
    "algorithm",
    [None, {"type": "static"}, multi_factor(), {"type": "adaptive", "prefix_cache": False}],
    ids=["none", "static", "multi_factor", "adaptive"],
)
def test_other_routes_decide_as_if_there_were_no_hashes(algorithm):
    def plain(driver, name, number):
        return driver.ask(input_tokens=1000 * (8 + number))

    assert list(converse(Driver(REPLICAS, algorithm))) == list(converse(Driver(REPLICAS, algorithm), plain))


def test_the_version_of_a_released_policy_stays():
    """Release 0c4a12d gave this version."""
    assert policy_of(document(REPLICAS, multi_factor())).version == "2fd85a510cb7"
    assert policy_of(document(REPLICAS, FOLLOWING[2])).version != "2fd85a510cb7"


def test_one_route_asks_for_it_and_its_neighbour_does_not_get_it():
    routes = [
        {"name": name, "modelRefs": [{"model": "A"}], "algorithm": {"type": "static"} | keys}
        for name, keys in (("on", {"prefix_cache": True}), ("off", {}))
    ]
    driver = Driver(REPLICAS, routing={"decisions": routes})
    assert ["prefix_cache" in turn(driver, "a", 0, route=name) for name in ("on", "off")] == [True, False]


def test_a_tenant_sees_no_hit_from_another_that_sent_the_same_hashes():
    driver = Driver({"A": {}}, {"type": "adaptive"})
    reports = [turn(driver, "a", 0, tenant=tenant)["prefix_cache"] for tenant in ("one", "two", None, "one")]
    assert [report["expected_tokens"] > 0 for report in reports] == [False, False, False, True]


def test_a_preview_is_not_remembered_and_a_request_without_a_prompt_has_no_report():
    driver = Driver({"A": {}}, {"type": "adaptive"})
    turn(driver, "a", 0, preview=True)
    assert turn(driver, "a", 0)["prefix_cache"] == {"expected_tokens": 0}
    assert "prefix_cache" not in driver.ask(input_tokens=100, prefix_hashes=[])


def test_a_reload_keeps_the_prefixes_of_the_deployments_that_stay():
    driver, other = Driver({"A": {}}, {"type": "adaptive"}), {"B": {}}
    turn(driver, "a", 0)
    for reloads, is_held in (([{"A": {}} | other], True), ([other, {"A": {}}], False)):
        for models in reloads:
            driver.engine.reload(policy_of(document(models, {"type": "adaptive"})))
        report = turn(driver, "a", 0, exclude=["B"], preview=True)["prefix_cache"]
        assert (report["expected_tokens"] > 0) == is_held


def test_cache_prices_count_in_the_cost_and_can_win_a_request():
    pricing = {"prompt_per_1m": 4, "completion_per_1m": 4, "cached_input_per_1m": 1, "cache_write_per_1m": 5}
    driver = Driver({"hosted": {"pricing": pricing}, "flat": {"price": 3}}, {"type": "adaptive"})
    cold = turn(driver, "a", 2, explain=True)
    assert (cold["model"], cold["candidates"]["hosted"]["cost"]) == ("flat", pytest.approx(0.04))
    driver.end(turn(driver, "a", 0, exclude=["flat"])["request_id"], ttft_ms=100, cache_write_tokens=8000)
    warm = turn(driver, "a", 2, explain=True)
    read = warm["prefix_cache"]["expected_tokens"]
    assert (warm["model"], read) == ("hosted", pytest.approx(8000, rel=0.02))
    assert warm["candidates"]["hosted"]["cost"] == pytest.approx((read * 1 + (10_000 - read) * 5) / 1e6)
