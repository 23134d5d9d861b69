"""A deployment with room is not checked against its limits. That must never change a decision."""

import random

import pytest

from harness.builders import Driver, multi_factor
from selector.replication.snapshot import redo
from selector.tables.deployments import NO_ROOM, DeploymentState


def decisions(seed, scope):
    chance = random.Random(seed)
    limits = {"rpm": (15, 40), "tpm": (8000, 30_000), "max_inflight": (3, 8)}

    def backend(name):
        return {"name": name} | {
            key: chance.choice(each) for key, each in limits.items() if chance.random() < 0.6
        }

    models = {name: {"price": 1, "backend_refs": [backend("a"), backend("b")]} for name in "AB"}
    run, calls, given = Driver(models, multi_factor(), limits={"scope": scope}), [], []
    for _ in range(400):
        run.now += chance.choice([0, 0.1, 1.5])
        given.append(
            run.ask(input_tokens=chance.choice([0, 100, 1500]), max_output_tokens=chance.randrange(99))
        )
        calls += [given[-1]["request_id"]] * ("lease" in given[-1])
        if chance.random() < 0.05:
            run.start(model="A", deployment="a")
        while calls and chance.random() < 0.48:
            kind = chance.choice(["requests", "tokens"])
            left = chance.randrange(5 if kind == "requests" else 4000)
            headers = {f"x-ratelimit-remaining-{kind}": str(left), f"x-ratelimit-reset-{kind}": "9s"}
            run.end(
                calls.pop(chance.randrange(len(calls))),
                input_tokens=chance.choice([None, 10, 3000]),
                output_tokens=chance.choice([None, 0, 2000]),
                headers=headers if chance.random() < 0.1 else None,
            )
    return given


@pytest.mark.parametrize("scope", ["worker", "cluster"])
@pytest.mark.parametrize("seed", range(6))
def test_decisions_are_those_of_checking_every_time(seed, scope, monkeypatch):
    quick = decisions(seed, scope)
    monkeypatch.setattr(DeploymentState, "measure_room", lambda *_: NO_ROOM)
    assert quick == decisions(seed, scope)
    assert 20 < sum("rejected_deployments" in each for each in quick) < 400


def test_the_room_is_what_the_tightest_limit_leaves():
    run = Driver({"A": {"backend_refs": [{"name": "a", "rpm": 10, "tpm": 1000, "max_inflight": 2}]}})
    state = run.engine.tables.models["A"].deployments["a"]
    run.ask("first", input_tokens=100, max_output_tokens=50)
    assert (state.room_calls, state.room_tokens) == (1, 850)
    run.ask(input_tokens=10)
    assert state.measure_room(run.now) == NO_ROOM
    run.end("first", input_tokens=300, output_tokens=0)
    assert (state.measure_room(run.now), state.room_calls) == (690, 1)


def test_a_decision_that_was_made_elsewhere_takes_room_too():
    """A gateway follows its workers' decisions, and later decides by itself."""
    worker, gateway = (
        Driver({"A": {"backend_refs": [{"tpm": 1000}]}}, limits={"scope": "cluster"}) for _ in "ab"
    )
    assert gateway.ask("own", input_tokens=100)["status"] == "selected"
    redo(gateway.engine.tables, [worker.ask("theirs", input_tokens=800)], 0)
    assert gateway.ask(input_tokens=200)["reason"] == "throttled"
