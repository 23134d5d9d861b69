import random
from collections import Counter

import orjson
import pytest

from harness.builders import Driver, document, policy_of
from selector import ConfigError
from selector.replication.snapshot import CheckpointLine, Snapshot, load_partition_rows, settle

A, B, C = "10.0.0.1", "10.0.0.2", "10.0.0.3"


def pool(dns=True, host="vllm.test", **keys):
    return {"M": {"backend_refs": [{"name": "p", "base_url": f"http://{host}:8000", "dns": dns} | keys]}}


def resolve(driver, *addresses):
    driver.engine.observe_replicas("M", "p", addresses, driver.now)


def rows(driver):
    return driver.engine.tables.models["M"].deployments


def picks(driver, count, **fields):
    return Counter(driver.ask(**fields).get("deployment") for _ in range(count))


def test_a_backend_is_one_deployment_until_its_first_lookup():
    driver = Driver(pool())
    before = driver.ask("early")
    resolve(driver, B, A, A, "fd00:0:0::7", "0.0.0.0")
    after = driver.ask()
    assert (before["deployment"], before["policy_version"]) == ("p", after["policy_version"])
    assert after["rejected_deployments"] == {"M/p": ["draining"]}
    assert driver.end("early") == "applied"
    resolve(driver, A, B, "fd00::7")
    assert list(rows(driver)) == [f"p@{A}", f"p@{B}", "p@fd00::7"]
    assert [state.slow_start(driver.now) for state in rows(driver).values()] == [1, 1, 1]


def test_an_empty_answer_keeps_the_last_replicas():
    driver = Driver(pool())
    resolve(driver, A, B)
    resolve(driver)
    assert picks(driver, 4) == {f"p@{A}": 2, f"p@{B}": 2}


def test_a_replica_that_left_ends_its_calls_and_gets_no_more():
    driver = Driver(pool())
    resolve(driver, A)
    driver.ask("long")
    resolve(driver, B)
    driver.now += 20
    resolve(driver, B)
    decision = driver.ask()
    assert (decision["deployment"], decision["fallback_chain"]) == (f"p@{B}", [])
    assert driver.ask(exclude=[f"p@{B}"])["reason"] == "no_eligible_candidates"  # not even as a last resort
    left = rows(driver)[f"p@{A}"]
    assert left.inflight == 1
    assert driver.end("long", ttft_ms=300) == "applied"
    assert (left.inflight, left.health.outcomes, left.latency["ttft", 50]) == (0, {"ok": 1}, 300)
    resolve(driver, B)
    assert list(rows(driver)) == [f"p@{B}"]
    assert driver.seen("M")["ttft_ms"] == 300


@pytest.mark.parametrize(("age_s", "part"), [(0, 0.1), (5, 0.1), (25, 0.25), (50, 0.5), (100, 1)])
def test_a_new_replica_gets_a_growing_share(age_s, part):
    driver = Driver(pool({"slow_start_seconds": 100}))
    resolve(driver, A)
    resolve(driver, A, B)
    driver.now += age_s
    assert rows(driver)[f"p@{B}"].slow_start(driver.now) == part
    assert picks(driver, 600, preview=True)[f"p@{B}"] / 600 == pytest.approx(part / (1 + part), abs=0.05)
    assert picks(driver, 200)[f"p@{B}"] / 200 == pytest.approx(part / (1 + part), abs=0.06)


def test_limits_hold_for_each_replica_and_exclusions_for_all():
    driver = Driver(
        pool(max_inflight=2, upstream="u"), {"on_unavailable": "fail"}, limits={"scope": "cluster"}
    )
    resolve(driver, A, B)
    for name in ("p", "M/p"):
        assert driver.ask(exclude=[name])["rejected"] == {"M": ["excluded"]}
    assert picks(driver, 5) == {f"p@{A}": 2, f"p@{B}": 2, None: 1}


def test_past_the_bound_those_that_serve_keep_their_places():
    driver = Driver(pool({"max_replicas": 2}))
    resolve(driver, C)
    resolve(driver, A, B, C)
    assert list(rows(driver)) == [f"p@{A}", f"p@{C}"]


def test_a_reload_keeps_the_replicas_of_the_same_record_only():
    driver = Driver(pool())
    resolve(driver, A)
    resolve(driver, A, B)
    driver.engine.reload(policy_of(document(pool(max_inflight=9))))
    assert [(s.spec.max_inflight, s.slow_start(driver.now)) for s in rows(driver).values()] == [
        (9, 1),
        (9, 0.1),
    ]
    driver.engine.reload(policy_of(document(pool(host="other.test"))))
    assert picks(driver, 2) == {"p": 2}
    driver.engine.reload(policy_of(document(pool(False))))
    resolve(driver, A)
    assert list(rows(driver)) == ["p"]


def test_restored_leases_count_once_their_replica_is_found():
    first, second = Driver(pool()), Driver(pool())
    resolve(first, A, B)
    picks(first, 4)
    for _, line in Snapshot(first.engine.tables).partition_lines():
        load_partition_rows(second.engine.tables, CheckpointLine.model_validate(orjson.loads(line)))
    settle(second.engine.tables)
    resolve(second, A)
    assert (second.seen("M")["inflight"], rows(second)[f"p@{A}"].inflight) == (4, 2)
    assert [second.end(f"auto-{n}") for n in range(4)] == ["applied"] * 4
    assert (second.seen("M")["inflight"], rows(second)[f"p@{A}"].inflight) == (0, 0)


def test_endless_change_keeps_the_counts_exact_and_the_tables_bounded():
    driver = Driver(
        pool({"max_replicas": 4}, max_inflight=50),
        {"type": "adaptive"},
        limits={"scope": "cluster"},
        telemetry={"window_seconds": 10},
    )
    draw, tables, open_ids = random.Random(1), driver.engine.tables, []
    for step in range(200):
        driver.now += 2
        members = [f"10.0.1.{step + n}" for n in draw.sample(range(6), 3)]
        resolve(driver, *members)
        open_ids.append((decision := driver.ask())["request_id"])
        assert decision["deployment"].removeprefix("p@") in members
        while open_ids and draw.random() < 0.55:
            driver.end(open_ids.pop(draw.randrange(len(open_ids))), ttft_ms=100)
        leased = Counter(lease.target.deployment for lease in tables.leases.open.values())
        assert all(state.inflight == leased[name] for name, state in rows(driver).items())
    assert len(rows(driver)) <= 8
    assert len(tables.ledger.accounts.by_name) <= 8
    assert len(tables.latency.by_model["M"]) <= 16
    assert len(tables.estimators["Forecasts"].by_deployment) <= 8


def test_where_things_are_does_not_change_the_version():
    versions = {
        policy_of(document(each)).version
        for each in (pool(), pool({}), pool("True", "other.test"), pool({"nameservers": ["[fd00::2]:53", A]}))
    }
    assert len(versions) == 1
    assert policy_of(document(pool(False))).version not in versions
    assert "vllm.test" not in repr(policy_of(document(pool())))


@pytest.mark.parametrize(
    ("models", "words"),
    [
        (pool({"nameservers": ["dns.test"]}), "should be an IP address"),
        (pool({"nameservers": [f"{A}:99999"]}), "should be an IP address"),
        (pool({"refresh": 1}), "unknown key"),
        (pool("vllm.test"), "should be a block of keys"),
        (pool(queue_metrics={"path": "metrics"}), "queue_metrics.path"),
        (pool(queue_metrics={"max_age_seconds": 1}), "longer than interval_seconds"),
        ({"M": {"backend_refs": [*pool()["M"]["backend_refs"], {"name": f"p@{A}"}]}}, "begins like that"),
    ],
)
def test_faults(models, words):
    with pytest.raises(ConfigError, match=words):
        policy_of(document(models))


def test_a_record_needs_a_host_name_but_no_key():
    assert "has no host name" in policy_of(document(pool(host=A))).warnings[0]
    keyless = policy_of(document(pool(api_key_env="UNSET", queue_metrics=True)))
    assert keyless.models["M"].deployments[0].discovery.record.host == "vllm.test"
    assert "queue_metrics: is not read" in keyless.warnings[0]
    assert not keyless.unused
