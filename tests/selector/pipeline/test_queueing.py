"""Admission of queued work. The driver's clock starts at a whole second."""

import pytest

from harness.builders import Driver
from selector import Request, Started
from selector.model.decision import Refusal
from selector.tables.queued import QueuedUse


def limited(tenants=(), **limits):
    return Driver({"A": {"price": 1, "backend_refs": [{"name": "only"} | limits]}}, tenants=list(tenants))


def turn(driver, queue="q", request_id=None, **fields):
    request = Request(request_id=request_id or next(driver._ids), **fields)
    return driver.engine.decide(request, driver.now, queue=queue)


def admitted(driver, **fields):
    """The decisions up to the first wait."""
    decisions = []
    while (decision := turn(driver, **fields))["status"] == "selected":
        decisions.append(decision)
        assert len(decisions) < 1000
    assert 0 < decision["retry_after_ms"] <= 1000
    return decisions


def call(driver, input_tokens, output_tokens=0):
    sizes = {"input_tokens": input_tokens, "max_output_tokens": output_tokens}
    event = Started(request_id=next(driver._ids), model="A", deployment="only", tenant="t", **sizes)
    return driver.engine.admit_call(event, "q", driver.now)


@pytest.mark.parametrize(
    ("limit", "alone", "after_direct"),
    [(1, 1, 1), (2, 2, 1), (10, 10, 9), (33, 33, 29), (34, 33, 30), (1000, 970, 900)],
)
def test_the_part_of_a_limit_that_queued_work_may_fill(limit, alone, after_direct):
    use = QueuedUse(direct_s=100.0)
    assert (use.usable(limit, 160.0), use.usable(limit, 159.9)) == (alone, after_direct)


def test_the_oldest_claim_comes_first_until_it_lapses():
    use = QueuedUse()
    use.claim("a", 7, 0.2, 0.0)
    use.claim("b", 9, 60.0, 0.0)
    use.claim("a", 8, 0.2, 0.1)  # it keeps its place, until 0.1 + 0.2 + 0.5
    assert [use.ahead_of(queue, 0.7) for queue in "abc"] == [(0, 0), (1, 8), (1, 8)]
    assert [use.ahead_of(queue, 0.9) for queue in "abc"] == [(1, 9), (0, 0), (1, 9)]
    assert use.ahead_of("c", 1.5) == (0, 0)


def test_a_tenth_stays_free_once_a_direct_request_has_come():
    driver = limited(max_inflight=20)
    first = admitted(driver)
    assert (len(first), driver.ask()["degraded"]) == (20, True)
    for decision in first:
        driver.end(decision["request_id"])
    assert len(admitted(driver)) == 17  # of 18, since the direct request is still in flight
    assert [driver.ask()["degraded"] for _ in range(3)] == [False, False, True]


def test_a_request_that_was_told_to_wait_may_ask_again_under_its_id():
    driver = limited(max_inflight=1)
    (first,) = admitted(driver)
    assert turn(driver, request_id="again")["reason"] == "full"
    driver.end(first["request_id"])
    assert turn(driver, request_id="again")["status"] == "selected"


@pytest.mark.parametrize("limit", [{"rpm": 1000}, {"tpm": 100_000}])
def test_a_backlog_is_spread_over_the_minute(limit):
    driver, counts = limited(**limit), []
    for _ in range(120):
        decisions = admitted(driver, input_tokens=100)
        counts.append(len(decisions))
        for decision in decisions:
            driver.end(decision["request_id"])
        driver.now += 0.5
    # 970 calls a minute are 16.2 a second. One second may have 24.25, and four may have 64.7.
    assert counts[:4] == [24, 0, 24, 0]
    assert max(sum(counts[n : n + 8]) for n in range(120)) <= 65
    assert 840 <= sum(counts) <= 970


def test_queues_that_wait_take_turns_however_often_one_asks():
    driver, served = limited(max_inflight=1), []
    running = turn(driver, "eager")
    for _ in range(4):
        assert [turn(driver, queue)["status"] for queue in ("calm", "eager")] == ["unavailable"] * 2
        driver.end(running["request_id"])
        for queue in ("eager", "eager", "calm"):
            if (decision := turn(driver, queue))["status"] == "selected":
                running = decision
                served.append(queue)
    assert served == ["calm", "eager", "calm", "eager"]


def test_a_request_that_no_wait_can_help_is_refused():
    decision = turn(limited(tpm=100), input_tokens=101)
    assert (decision["reason"], "retry_after_ms" in decision) == ("throttled", False)


def test_a_loopers_call_waits_for_its_tenants_tpm():
    driver = limited([{"name": "t", "tpm": 1000}])
    assert [call(driver, 400, 200), call(driver, 401), call(driver, 400)] == [0, 1000, 0]
    driver.now += 61
    assert call(driver, 1000) == 0
    with pytest.raises(Refusal) as refused:
        call(driver, 1001)
    assert refused.value.reason == "tenant_tpm"


def test_a_loopers_call_is_held_to_its_tenants_budget():
    driver = limited([{"name": "t", "budget": {"amount": 0.001, "period": "month"}}])  # 1,000 tokens
    assert call(driver, 400, 200) == 0
    driver.end("auto-0", input_tokens=400, output_tokens=100)
    with pytest.raises(Refusal) as refused:
        call(driver, 400, 101)
    assert (refused.value.reason, call(driver, 400, 100)) == ("tenant_budget", 0)
