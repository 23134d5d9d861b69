"""With many routes, only those that a request can reach are tested."""

import random

import orjson
import pytest

from harness.builders import Driver, multi_factor
from selector import Request
from selector.analysis.recorded_signals import lacking, translated
from selector.pipeline import route_index
from selector.pipeline.route_index import MAX_TESTED_ROUTES
from streams.tools.traffic.record import _derived

WORDS = [f"word{n}" for n in range(40)]


def one_signal_each(count, kind="keyword"):
    signals = {
        "keywords": [{"name": f"r{n}", "keywords": [f"word{n}"]} for n in range(count)],
        "metadata": [
            {"name": f"r{n}", "key": "team", "predicate": {"in": [str(n), "all"]}} for n in range(count)
        ],
    }
    routes = [
        {
            "name": f"r{n}",
            "priority": n,
            "rules": {"type": kind, "name": f"r{n}"},
            "modelRefs": [{"model": "A"}],
        }
        for n in range(count)
    ]
    del signals["metadata" if kind == "keyword" else "keywords"]
    return Driver({"A": {}}, routing={"decisions": routes, "signals": signals})


def test_a_few_routes_still_list_their_misses():
    decision = one_signal_each(MAX_TESTED_ROUTES).ask(prompt="word0")
    assert (len(decision["signals"]), "signals_left_out" in decision) == (32, False)


def test_every_match_is_named_and_the_misses_are_counted():
    decision = one_signal_each(33).ask(prompt="word3 and WORD20, not word200")
    assert (decision["route"], decision["signals_left_out"]) == ("r20", {"keyword": 31})
    assert decision["routes_ruled_out"] == 31
    assert decision["signals"].keys() == {"keyword:r3", "keyword:r20"}


@pytest.mark.parametrize(
    ("kind", "fields"), [("keyword", {"prompt": "word7"}), ("metadata", {"metadata": {"team": 7}})]
)
def test_a_decision_does_not_grow_with_the_routes(kind, fields):
    few, many = (one_signal_each(count, kind).ask(**fields) for count in (40, 90))
    assert (many["route"], many["signals_left_out"]) == ("r7", {kind: 89})
    assert len(orjson.dumps(few)) == len(orjson.dumps(many))


def test_a_request_that_matches_nothing_says_so():
    decision = one_signal_each(40).ask(prompt="hello")
    assert (decision["reason"], decision["signals_left_out"]) == ("no_route", {"keyword": 40})


def mixed_routes(chance):
    keywords = [
        {
            "name": f"k{n}",
            "keywords": chance.sample(WORDS, 2),
            "operator": chance.choice(["OR"] * 6 + ["AND", "NOR"]),
        }
        | chance.choice([{}] * 8 + [{"method": "regex"}, {"case_sensitive": True}])
        for n in range(40)
    ]
    tests = [{"equals": "a"}, {"equals": "true"}, {"in": ["b", "3"]}, {"exists": True}, {"exists": False}]
    metadata = [{"name": f"m{n}", "key": f"key{n % 7}", "predicate": tests[n % 5]} for n in range(15)]
    leaves = [
        *({"type": "keyword", "name": each["name"]} for each in keywords),
        *({"type": "metadata", "name": each["name"]} for each in metadata),
        {"type": "context", "name": "long"},
        {"type": "keyword", "name": "k0", "predicate": {"lt": 1}},
        {"type": "keyword", "name": "k1", "on_error": "match"},
    ]

    def rule(depth):
        operator = chance.choice([None] * 4 + ["AND"] * 4 + ["OR", "OR", "NOT"]) if depth else None
        parts = [rule(depth - 1) for _ in range({None: 0, "NOT": 1}.get(operator, 2))]
        return {"operator": operator, "conditions": parts} if operator else chance.choice(leaves)

    routes = [
        {
            "name": f"r{n}",
            "priority": chance.randrange(30),
            "modelRefs": [{"model": "A"}],
            "rules": {"operator": "AND", "conditions": [rule(2), rule(1)]}
            | chance.choice([{}] * 30 + [{"on_unknown": "match"}, {"on_unknown": "fail_request"}]),
        }
        for n in range(70)
    ]
    signals = {"keywords": keywords, "metadata": metadata, "context": [{"name": "long", "min_tokens": 50}]}
    return Driver({"A": {}}, routing={"decisions": routes, "signals": signals})


@pytest.mark.parametrize("seed", range(6))
def test_the_route_is_the_one_that_testing_all_would_find(seed, monkeypatch):
    chance = random.Random(seed)
    run, routes, shortened = mixed_routes(chance), set(), 0
    every_route = mixed_routes(random.Random(seed))
    with monkeypatch.context() as patch:
        patch.setattr(route_index, "MAX_TESTED_ROUTES", 1000)
        assert "routes_ruled_out" not in every_route.ask()
    for _ in range(150):
        fields = {
            "prompt": chance.choice([None, " ".join(chance.sample(WORDS, 3)), chance.choice(WORDS).upper()]),
            "input_tokens": chance.choice([None, 10, 100]),
            "metadata": {f"key{n}": chance.choice(["a", True, 3, "z"]) for n in chance.sample(range(7), 4)},
            "signals": chance.choice(
                [None] * 4 + [{"keyword": ["k5"]}, {"keyword:k6": True, "metadata:m0": True}]
            ),
        }
        quick, whole = run.ask(**fields), every_route.ask(explain=True, **fields)
        assert run.ask(explain=True, **fields).get("signals", {}).items() >= whole.get("signals", {}).items()
        assert (quick.get("route"), quick["reason"]) == (whole.get("route"), whole["reason"])
        routes.add(quick.get("route"))
        shortened += "signals_left_out" in quick
        if fields["prompt"]:
            recorded = _derived(Request(request_id="-", **fields), quick)
            assert run.ask(**{"input_tokens": fields["input_tokens"]} | recorded).get("route") == quick.get(
                "route"
            )
    assert len(routes) > 4 and shortened == 150


def test_routes_that_share_models_keep_their_own_settings():
    models = {"cheap": {"price": 1, "quality_score": 0.1}, "good": {"price": 9, "quality_score": 0.9}}
    both = [{"model": name} for name in models]
    routes = [
        {"name": "cost", "modelRefs": both, "algorithm": multi_factor(weights={"cost": 1})},
        {"name": "quality", "modelRefs": both, "algorithm": multi_factor(weights={"quality": 1})},
        {"name": "fewer", "modelRefs": both[:1], "algorithm": multi_factor(weights={"quality": 1})},
        {
            "name": "effort",
            "modelRefs": [each | {"reasoning_effort": "high"} for each in both],
            "algorithm": multi_factor(weights={"cost": 1}),
        },
    ]
    run = Driver(models, routing={"decisions": routes})
    picks = [run.ask(route=route["name"], input_tokens=10) for route in routes]
    assert [(each["model"], each.get("reasoning_effort")) for each in picks] == [
        ("cheap", None),
        ("good", None),
        ("cheap", None),
        ("cheap", "high"),
    ]


def with_a_pattern(rule=None, pattern=r"\d{3}-\d{4}", extra=()):
    """Forty keyword routes, and above them one with this rule."""
    keywords = [{"name": f"r{n}", "keywords": [f"word{n}"]} for n in range(40)]
    keywords += [{"name": "phone", "method": "regex", "keywords": [pattern]}, *extra]
    rules = {f"r{n}": {"type": "keyword", "name": f"r{n}"} for n in range(40)} | (
        {"top": rule} if rule else {}
    )
    routes = [
        {"name": name, "priority": n, "rules": each, "modelRefs": [{"model": "A"}]}
        for n, (name, each) in enumerate(rules.items())
    ]
    return Driver(
        {"A": {}}, routing={"decisions": routes, "signals": {"keywords": keywords, "pii": [{"name": "p"}]}}
    )


PHONE = {"type": "keyword", "name": "phone"}


@pytest.mark.parametrize(
    ("other", "route", "needed"),
    [
        ({"rule": PHONE}, "r20", ["keyword:phone"]),
        ({"extra": [{"name": "unused", "keywords": ["x"]}]}, "r20", []),
        ({"rule": {"type": "keyword", "name": "r3"}}, "top", []),
        ({"rule": {"type": "keyword", "name": "r4"}}, "r20", []),
    ],
)
def test_a_recording_without_prompts_judges_only_what_it_knows(other, route, needed):
    run, changed, prompt = with_a_pattern(), with_a_pattern(**other), "word3 word20 555-1234"
    live = run.ask(prompt=prompt)
    recorded = Request(request_id="x", **_derived(Request(request_id="x", prompt=prompt), live))
    replayed = changed.engine.route(
        translated(recorded, run.engine.policy, changed.engine.policy, live), 1000.0
    )
    assert (replayed["route"], lacking(replayed, live)) == (route, needed)


def test_a_miss_that_no_index_knows_is_still_listed():
    run = with_a_pattern({"type": "pii", "name": "p", "on_unknown": "fail_request"})
    live = run.ask(prompt="word20")
    assert (live["route"], live["signals"]["pii:p"]) == ("r20", False)
    assert run.ask(**_derived(Request(request_id="x", prompt="word20"), live))["route"] == "r20"
