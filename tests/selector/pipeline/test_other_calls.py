from collections import Counter

import pytest

from harness.builders import Driver, document, policy_of
from selector.model.specs import Target


def servers(*blocks):
    backends = [
        {"name": name, "base_url": "http://127.0.0.1:9", "queue_metrics": block}
        for name, block in zip("abc", blocks, strict=False)
    ]
    return {"M": {"backend_refs": backends}}


def read(driver, deployment, calls, **more):
    driver.engine.observe_queue("M", deployment, calls, driver.now, **more)


def others(driver, deployment):
    return driver.engine.tables.models["M"].deployments[deployment].other_calls(driver.now)


@pytest.mark.parametrize(
    ("own", "peers", "before", "calls", "expected"),
    [(0, 0, 0, 7, 7), (2, 0, 0, 7, 5), (2, 3, 0, 7, 2), (2, 0, 4, 7, 3), (3, 0, 0, 1, 0)],
)
def test_calls_that_are_already_counted_are_taken_off(own, peers, before, calls, expected):
    driver = Driver(servers(True))
    for _ in range(own):
        driver.ask()
    driver.engine.tables.count_peers(Counter({Target("M", "a", None, None): peers}))
    read(driver, "a", calls, inflight_before=before)
    driver.ask()  # a later call of ours does not change what others had sent
    assert others(driver, "a") == expected


def test_a_reading_is_shown_with_its_age_until_it_is_stale():
    driver = Driver(servers(True, {"max_age_seconds": 8}, False))
    assert others(driver, "a") is None
    for name, calls in (("a", 4), ("b", 2), ("c", 50), ("unknown", 50)):
        read(driver, name, calls)
    seen = []
    for driver.now in (1004.5, 1005, 1008):
        factors = driver.seen("M")
        seen.append((factors.get("other_calls"), factors.get("other_calls_age_ms")))
    assert seen == [(6, 4500), (2, 5000), (None, None)]


def test_placement_fills_the_idle_server_first():
    driver = Driver(servers(True, True))
    read(driver, "a", 6)
    read(driver, "b", 0)
    assert [driver.ask()["deployment"] for _ in range(6)] == ["b"] * 6
    driver.now += 5  # only our own six calls are known now
    assert [driver.ask()["deployment"] for _ in range(6)] == ["a"] * 6


def test_a_server_without_a_reading_is_not_taken_for_idle():
    driver = Driver(servers(True, True, True))
    read(driver, "a", 10)
    read(driver, "b", 2)
    assert [driver.ask()["deployment"] for _ in range(4)] == ["b"] * 4  # c counts as 6


def test_a_reload_that_opts_out_drops_the_reading():
    driver = Driver(servers(True))
    read(driver, "a", 3)
    driver.engine.reload(policy_of(document(servers(True))))
    assert others(driver, "a") == 3
    driver.engine.reload(policy_of(document(servers(False))))
    assert others(driver, "a") is None
