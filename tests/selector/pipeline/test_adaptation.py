import random

import pytest
from pytest import approx

import selector.tables.outcomes
from harness.builders import ROOT, Driver, document, multi_factor, policy_of
from selector import ConfigError, Engine, InvalidEvent, parse_event
from selector.replication import snapshot

PAIR = {"A": {"price": 1}, "B": {"price": 1}}


def learning(**adaptation):
    return {"global": {"router": {"learning": {"enabled": True, "adaptation": adaptation}}}}


def teach(driver, model, **counts):
    for outcome, count in counts.items():
        for _ in range(count):
            assert driver.rate(model=model, route="r", outcome=outcome) == "applied"
    return driver


def favouring_b(models=PAIR, algorithm=None, **top):
    driver = Driver(models, algorithm, **(learning() | top))
    return teach(teach(driver, "A", underpowered=40), "B", good_fit=40)


def test_scores_by_hand():
    models = {"A": {"price": 4, "quality_score": 0.9}, "B": {"price": 1, "quality_score": 0.1}, "C": {}}
    driver = teach(Driver(models, **learning(mode="observe")), "A", failed=2, overprovisioned=1)
    decision = teach(driver, "B", good_fit=5, underpowered=1).ask()
    assert decision["adaptation"] == {
        "mode": "observe",
        "base": "A",
        "proposed": "B",
        "reason": "higher_score",
        "sampled": False,
        "scores": approx({"A": 2.8 / 4 - 0.04 - 0.23 / 4, "B": 7 / 10 - 0.01, "C": 0.5 - 0.04}),
        "outcomes": {
            "A": {"good_fit": 0, "underpowered": 0, "overprovisioned": 1, "failed": 2},
            "B": {"good_fit": 5, "underpowered": 1, "overprovisioned": 0, "failed": 0},
        },
    }
    assert (decision["model"], decision["reason"]) == ("A", "declared_order")


@pytest.mark.parametrize(
    ("candidate_set", "price", "reason"),
    [
        ("decision", 1, "higher_score"),  # B leads by 0.06
        ("tier", 1, "higher_score"),
        ("global", 1, "lead_too_small"),
        ("decision", 2, "higher_score"),  # by 0.04, and needs 0.02
        ("decision", 10, "lead_too_small"),  # by 0.024, and needs 0.036
        ("global", 10, "base_best"),
    ],
)
def test_the_lead_that_a_challenger_needs(candidate_set, price, reason):
    models = {"A": {"price": 1}, "B": {"price": price, "quality_score": 0.62}}
    driver = Driver(models, **learning(mode="observe", candidate_set=candidate_set))
    assert driver.ask()["adaptation"]["reason"] == reason
    assert any("adds no models" in each for each in driver.engine.policy.warnings) == (
        candidate_set != "decision"
    )


def test_it_tries_each_model_and_then_settles_on_the_best():
    fits, world = {"A": 0.5, "B": 0.8, "C": 0.3}, random.Random(0)
    driver, picks = Driver({name: {} for name in fits}, **learning()), []
    for _ in range(400):
        picks.append((decision := driver.ask())["model"])
        outcome = "good_fit" if world.random() < fits[picks[-1]] else "underpowered"
        assert driver.rate(decision["request_id"], outcome=outcome) == "applied"
    assert sorted(picks[:3]) == ["A", "B", "C"]
    assert picks[200:].count("B") > 180


def test_the_seed_and_the_request_id_fix_the_draw_and_a_preview_leaves_no_trace():
    def scores(seed, request_id):
        driver = Driver(PAIR, **learning())
        driver.engine = Engine(driver.engine.policy, seed=seed)
        previewed = driver.ask(request_id, preview=True)["adaptation"]
        assert not driver.engine.tables.outcomes.rows
        assert driver.ask(request_id)["adaptation"] == previewed
        return previewed["scores"]

    assert scores(1, "x") == scores(1, "x")
    assert scores(2, "x") != scores(1, "x") != scores(1, "y")


def test_the_overruled_choice_is_the_fallback():
    decision = favouring_b().ask()
    assert (decision["model"], decision["reason"]) == ("B", "adapted")
    assert [each["model"] for each in decision["fallback_chain"]] == ["A"]


@pytest.mark.parametrize(
    ("b", "top", "fields"),
    [
        ({"context_window_size": 100}, {}, {"input_tokens": 500}),
        ({"data_classes": ["public"]}, {}, {"data_class": "pii"}),
        ({"price": 50}, {"algorithm": multi_factor(slo={"max_cost_per_1m": 5})}, {"input_tokens": 5}),
        ({}, {"refs": [{"model": "A", "order": 1}, {"model": "B", "order": 2}]}, {}),
        ({}, {}, {"model": "A", "route": "r"}),
    ],
    ids=["context", "data class", "gate", "order", "pinned"],
)
def test_it_brings_back_nothing(b, top, fields):
    driver = favouring_b(PAIR | {"B": PAIR["B"] | b, "C": {"price": 2}}, **top)
    assert "B" not in {driver.ask(**fields)["model"] for _ in range(20)}


def test_a_degraded_choice_is_left_alone():
    decision = favouring_b(algorithm=multi_factor(slo={"max_cost_per_1m": 0.1})).ask(input_tokens=5)
    assert (decision["model"], decision["degraded"], "adaptation" in decision) == ("A", True, False)


def test_a_session_is_not_explored_with_and_moves_only_for_a_clear_lead():
    driver, session = Driver(PAIR, **learning()), {"session_id": "s", "conversation_id": "c"}
    first = driver.ask(**session)
    owner, other = first["model"], "A" if first["model"] == "B" else "B"
    assert first["adaptation"]["sampled"]
    held = teach(driver, other, good_fit=1).ask(**session)
    assert (held["model"], held["reason"], held["adaptation"]["sampled"]) == (owner, "session_hold", False)
    teach(driver, other, good_fit=40)
    assert driver.ask(**session, continuation="tool_loop")["model"] == owner
    moved = driver.ask(**session)
    assert (moved["model"], moved["protection"]["reason"]) == (other, "clear_lead")


@pytest.mark.parametrize(
    ("shared", "adaptations", "mode"),
    [
        ("apply", {"mode": "observe"}, "observe"),
        ("apply", {"mode": "bypass"}, None),
        ("apply", {"adaptation": {"mode": "bypass"}}, None),
        ("observe", {"adaptation": {"mode": "apply"}}, "apply"),
        ("bypass", {}, None),
    ],
)
def test_modes(shared, adaptations, mode):
    driver = Driver(PAIR, route={"adaptations": adaptations}, **learning(mode=shared))
    assert driver.ask("x").get("adaptation", {}).get("mode") == mode
    assert driver.rate("x", outcome="failed") == ("applied" if mode else "unused")


def test_the_inner_mode_cannot_be_the_more_active():
    with pytest.raises(ConfigError, match=r"adaptation\.mode: cannot be more active"):
        Driver(
            PAIR, route={"adaptations": {"mode": "observe", "adaptation": {"mode": "apply"}}}, **learning()
        )


@pytest.mark.parametrize(
    ("block", "released"),
    [
        ({"enabled": True}, "02bfaeed728e"),
        ({"enabled": True, "adaptation": {"enabled": False}}, "02bfaeed728e"),
        ({"adaptation": {"enabled": True}}, "2afda3ee4406"),
    ],
)
def test_a_policy_that_does_not_enable_it_is_as_before(block, released):
    driver = Driver({"A": {}, "B": {}}, **{"global": {"router": {"learning": block}}})
    assert driver.engine.policy.version == released
    assert "adaptation" not in driver.ask()


def test_its_settings_move_the_version():
    blocks = [{"enabled": False}, {}, {"mode": "observe"}, {"candidate_set": "tier"}]
    assert len({policy_of(document(PAIR, **learning(**each))).version for each in blocks}) == 4


def test_what_becomes_of_an_outcome():
    driver = Driver(PAIR | {"C": {}}, {"type": "automix"}, [{"model": "A"}, {"model": "B"}], **learning())
    model = driver.ask("x")["model"]
    assert driver.rate("x", outcome="good_fit") == "applied"
    assert driver.rate("x", outcome="failed", user_id="another") == "duplicate"
    assert driver.rate("x", outcome="failed", model="C") == "unknown_model"
    assert driver.rate("y", outcome="failed", model="A") == "unmatched"
    assert driver.rate("y", outcome="failed", model="A", route="r", recipe="other") == "unused"
    assert driver.engine.tables.outcomes.rows == {("default", "r", model): (1, 0, 0, 0)}
    assert not driver.engine.tables.feedback.by_model  # an outcome is not a score
    assert driver.rate("x", outcome="good_fit", score=1) == "applied"
    with pytest.raises(InvalidEvent, match="outcome"):
        parse_event(b'{"type": "feedback", "request_id": "x", "outcome": "great"}')


def test_the_table_is_bounded(monkeypatch):
    monkeypatch.setattr(selector.tables.outcomes, "MAX_REMEMBERED_IDS", 3)
    driver = Driver(PAIR, **learning())
    for _ in range(10):
        driver.rate(driver.ask()["request_id"], outcome="good_fit")
    table = driver.engine.tables.outcomes
    assert (len(table.rows), len(table._counted), len(table._route_by_request)) == (2, 3, 3)


@pytest.mark.parametrize("is_sample", [False, True])
def test_a_checkpoint_keeps_the_counts_and_what_was_counted(is_sample):
    driver = teach(Driver(PAIR, **learning()), "B", good_fit=2, failed=1)
    line = next(snapshot.Snapshot(driver.engine.tables).process_lines())
    if is_sample:
        line = (ROOT / "tests/samples/outcomes-v1.jsonl").read_bytes()
    heir, parsed = Driver(PAIR, **learning()), snapshot.CheckpointLine.model_validate_json(line)
    assert not parsed.unknown_keys()
    for _ in range(2):
        snapshot.load_process_rows(heir.engine.tables, parsed)
    assert heir.rate("auto-0", model="B", route="r", outcome="good_fit") == "duplicate"
    heir.engine.reload(heir.engine.policy)
    assert heir.engine.tables.outcomes.rows == {("default", "r", "B"): (2, 0, 0, 1)}


def test_a_journalled_decision_still_gets_its_outcome():
    decision, heir = Driver(PAIR, **learning()).ask("x"), Driver(PAIR, **learning())
    snapshot.redo(heir.engine.tables, [decision], 0)
    assert heir.rate("x", outcome="failed") == "applied"
