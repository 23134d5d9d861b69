import json
from functools import partial

import pytest

from harness.builders import Driver, calling, document, policy_of
from selector import ConfigError, Engine, Request
from selector.analysis.recorded_signals import lacking, translated
from selector.model.content import whole_text
from selector.model.jobs import JobOutput, NeedsJob
from selector.signals.facts import YES

MODELS = {
    "cloud": {
        "data_classes": ["public"],
        "backend_refs": [{"name": "us", "region": "us", "provider": "openai"}],
    },
    "home": {
        "data_classes": ["public", "pii", "medical"],
        "backend_refs": [{"name": "eu", "region": "eu", "provider": "vllm"}],
    },
}
SIGNALS = {
    "keywords": [{"name": "secret", "keywords": ["nightjar"]}, {"name": "urgent", "keywords": ["urgent"]}]
}
SECRET = {"type": "keyword", "name": "secret"}


def user(content):
    return {"role": "user", "content": content}


def guarded(*guards, models=MODELS, signals=SIGNALS, **more):
    return Driver(models, guards=list(guards), routing={"signals": signals}, **more)


def called(decision):
    return [each["model"] for each in (decision, *decision["fallback_chain"])]


@pytest.mark.parametrize(
    "earlier",
    [
        user("about nightjar"),
        {"role": "system", "content": [{"type": "text", "text": "nightjar"}]},
        {"role": "assistant", "tool_calls": [{"function": {"arguments": '{"q": "a\\nnight\\u006aar"}'}}]},
        {"role": "tool", "content": "nightjar", "tool_call_id": "1"},
        {"role": "assistant", "content": [{"type": "tool_use", "input": {"deep": [{"q": "nightjar"}]}}]},
        user([{"type": "tool_result", "content": [{"type": "text", "text": "nightjar"}]}]),
        user([{"type": "document", "source": {"type": "text", "data": "nightjar"}}]),
        {"type": "function_call_output", "output": "nightjar"},
        user("filler " * 100_000 + "nightjar"),
    ],
)
@pytest.mark.parametrize("naming", [{}, {"route": "r"}])
def test_every_turn_is_read_and_the_fallbacks_are_guarded_too(earlier, naming):
    driver = guarded({"when": SECRET, "require": {"data_class": "pii"}})
    decision = driver.ask(messages=[earlier, user("Hello")], **naming)
    assert (called(decision), decision["rejected"]) == (["home"], {"cloud": ["data_class"]})
    assert "nightjar" not in json.dumps(decision)
    assert called(driver.ask(messages=[user("Hello")], **naming)) == ["cloud", "home"]


def test_media_data_is_not_text_and_a_long_number_is():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 400}}
    call = {
        "role": "assistant",
        "content": [{"type": "tool_use", "input": {"card": 4111111111111111, "n": 2}}],
    }
    assert (
        whole_text(Request(request_id="r", messages=[user([image]), call])) == "card: 4111111111111111\nn: 2"
    )


@pytest.mark.parametrize(("key", "value"), [("data_class", "PII"), ("region", "EU"), ("provider", "vllm")])
def test_a_pinned_model_is_refused(key, value):
    decision = guarded({"when": SECRET, "require": {key: value}}).ask(prompt="nightjar", model="cloud")
    assert (decision["reason"], decision["rejected"]) == ("no_eligible_candidates", {"cloud": [key]})


def test_guards_add_to_each_other_and_to_the_request_and_its_tenant():
    urgent = {"when": {"type": "keyword", "name": "urgent"}, "require": {"region": "us"}}
    driver = guarded(
        {"when": SECRET, "require": {"region": "eu"}}, urgent, tenants=[{"name": "t", "regions": ["us"]}]
    )
    for fields in (
        {"prompt": "urgent nightjar"},
        {"prompt": "nightjar", "region": "us"},
        {"prompt": "nightjar", "tenant": "t"},
    ):
        assert driver.ask(**fields)["reason"] == "no_eligible_candidates"


@pytest.mark.parametrize(("on_unknown", "reason"), [(None, "guard_refused"), ("no_match", "static")])
def test_a_request_without_its_text_is_unknown(on_unknown, reason):
    driver = guarded({"when": SECRET, "refuse": True} | ({"on_unknown": on_unknown} if on_unknown else {}))
    decision = driver.ask(input_tokens=10)
    assert decision["guards"]["unknown_signals"] == ["keyword:secret"]
    assert (decision["reason"] == "guard_refused") == (reason == "guard_refused")
    assert driver.ask(input_tokens=10, signals={"keyword:secret": False})["status"] == "selected"


def test_guard_signals_stand_for_the_whole_text_and_a_part_of_it_settles_nothing():
    driver = guarded({"name": "no birds", "when": SECRET, "refuse": True})
    partial = driver.ask(prompt="Hello", signals={"keyword:secret": False}, guard_signals={})
    assert partial["guards"]["matched_as_unknown"] == ["no birds"]
    found = {"keyword:secret": {"matched": True, "types": ["BIRD", "not a type's name"]}}
    assert driver.ask(guard_signals=found)["guards"]["signals"]["keyword:secret"]["types"] == ["BIRD"]


def test_a_judge_and_a_verifier_are_guarded():
    guard, url = {"when": SECRET, "require": {"data_class": "pii"}}, "http://127.0.0.1:9/v1/chat/completions"
    fusion = {"type": "fusion", "fusion": {"model": "cloud"}}
    driver = guarded(guard, algorithm=fusion, refs=[{"model": "home"}], **calling(url))
    assert [driver.ask(prompt=text)["reason"] for text in ("Hello", "nightjar")] == [
        "job_started",
        "required_model_excluded",
    ]
    block = {
        "confidence_method": "automix_entailment",
        "verifier_server_url": url,
        "verifier_data_classes": ["public"],
    }
    driver = guarded(guard, algorithm={"type": "confidence", "confidence": block}, **calling(url))
    assert [driver.ask(prompt=text)["reason"] for text in ("Hello", "nightjar")] == [
        "job_started",
        "looper_refused",
    ]


@pytest.mark.parametrize(
    "guard", [{"when": SECRET}, {"when": SECRET, "refuse": True, "require": {"region": "eu"}}]
)
def test_a_guard_does_exactly_one_thing(guard):
    with pytest.raises(ConfigError, match="needs either"):
        guarded(guard)


def test_a_class_that_keeps_nothing_out_is_warned_of():
    config = document(
        {"any": {}}, guards=[{"when": SECRET, "require": {"data_class": "pii"}}], routing={"signals": SIGNALS}
    )
    assert any("does not keep a request from any" in each for each in policy_of(config).warnings)


@pytest.mark.parametrize(
    ("require", "warning"),
    [
        ({"data_class": "PII", "region": "EU", "provider": "vllm"}, None),
        ({"data_class": "medicl"}, "require.data_class: no deployment takes that class"),
        ({"provider": "azure"}, "require.provider: no deployment has that provider"),
        ({"region": "asia"}, "require.region: no deployment has that region"),
        ({"data_class": "pii", "provider": "openai"}, "require: no one deployment meets all of this"),
        ({"region": "us", "provider": "vllm"}, "require: no one deployment meets all of this"),
    ],
)
def test_a_requirement_that_nothing_meets_is_warned_of_once(require, warning):
    config = document(MODELS, guards=[{"when": SECRET, "require": require}], routing={"signals": SIGNALS})
    assert [warning in each for each in policy_of(config).warnings] == [True] * bool(warning)
    decision = guarded({"when": SECRET, "require": require}).ask(prompt="nightjar")
    assert (decision["reason"] == "no_eligible_candidates") == bool(warning)


def test_a_class_that_a_model_lists_and_its_deployment_does_not_is_warned_of():
    models = {"home": {"data_classes": ["pii"], "backend_refs": [{"name": "a", "data_classes": ["public"]}]}}
    guards = [{"when": SECRET, "require": {"data_class": "pii"}}]
    (warning,) = policy_of(document(models, guards=guards, routing={"signals": SIGNALS})).warnings
    assert "no deployment takes that class" in warning


def test_a_route_that_cannot_meet_a_guard_is_warned_of_and_refuses():
    guards = [{"when": SECRET, "refuse": True, "on_unknown": "no_match"}]
    urgent = {"type": "keyword", "name": "urgent"}
    guards.append({"when": urgent, "require": {"data_class": "pii"}})
    config = document(MODELS, guards=guards, routing={"signals": SIGNALS})
    config["providers"]["defaults"] = {"model": "cloud"}
    canned = [{"type": "fast_response", "configuration": {"message": "No."}}]
    config["routing"]["decisions"] += [
        {"name": "quick", "priority": 9, "rules": urgent, "modelRefs": [{"model": "cloud"}]},
        {"name": "canned", "rules": SECRET, "modelRefs": [{"model": "cloud"}], "plugins": canned},
    ]
    policy = policy_of(config)
    (warning,) = policy.warnings
    assert "guards[1].require: cannot be met by the route 'quick', the default model: " in warning
    decision = Engine(policy).route(Request(request_id="r", prompt="urgent"), 1000.0)
    assert (decision["route"], decision["reason"]) == ("quick", "no_eligible_candidates")


class Models:
    """Stands in for a recipe's models: every learned signal can be computed, by a job."""

    identity, quick_kinds = None, frozenset()

    def __init__(self, signals, used, *_):
        self.computable, self.lacking = frozenset(used), {}


@pytest.fixture
def learned(monkeypatch):
    monkeypatch.setattr("selector.config.signals.LearnedSignals", Models)
    monkeypatch.setattr("selector.config.load.lints.warn_of_routes", lambda *_: None)

    def build(**top):
        signals = SIGNALS | {"domains": [{"name": "law"}], "jailbreak": [{"name": "attack"}]}
        driver = Driver(MODELS, routing={"signals": signals}, **top)
        config = document(MODELS, routing={"signals": signals}, **top)
        law = {"conditions": [{"type": "domain", "name": "law"}, {"operator": "NOT", "conditions": [SECRET]}]}
        config["routing"]["decisions"] += [
            {
                "name": "urgent",
                "priority": 9,
                "rules": {"type": "keyword", "name": "urgent"},
                "modelRefs": [{"model": "cloud"}],
            },
            {"name": "law", "priority": 5, "rules": law, "modelRefs": [{"model": "home"}]},
        ]
        driver.engine.reload(policy_of(config))
        return lambda found=None, **fields: driver.engine.route(
            Request(request_id="r", **{"preview": True} | fields), driver.now, can_wait=True, job_output=found
        )

    return build


@pytest.mark.parametrize(
    ("fields", "route"),
    [
        ({"prompt": "urgent"}, "urgent"),
        ({"prompt": "nightjar"}, "r"),
        ({"prompt": "Hello", "route": "law"}, "law"),
        ({"prompt": "Hello", "signals": {"domain": "law"}}, "law"),
        ({"prompt": "Hello", "signals": {"domain": []}}, "r"),
        ({"input_tokens": 5}, "r"),
    ],
)
def test_no_job_is_started_unless_the_outcome_depends_on_it(learned, fields, route):
    assert learned()(**fields)["route"] == route


def test_one_job_computes_for_the_guards_and_the_rules(learned):
    ask = learned(guards=[{"when": {"type": "jailbreak", "name": "attack"}, "refuse": True}])
    with pytest.raises(NeedsJob) as raised:
        ask(prompt="Hello")
    assert (raised.value.kinds, raised.value.guard_kinds) == ({"domain"}, {"jailbreak"})
    found = JobOutput(signals={"domain:law": YES.report()}, guard_signals={"jailbreak:attack": False})
    assert ask(found, prompt="Hello")["route"] == "law"
    assert ask(JobOutput(failure="selector_timeout"), prompt="Hello")["reason"] == "guard_refused"


PII = {"pii": [{"name": "strict"}]}
KEEP_HOME = {"when": {"type": "pii", "name": "strict"}, "require": {"data_class": "pii"}}


@pytest.mark.parametrize(
    "data",
    [
        {"phone": "2025550143"},
        {"rows": [{"phone": 2025550143}]},
        {"kim@example.com": "owner"},
        {"api_key": "q8Zr2LmX0vTb7NcY4HsK9dWf"},
    ],
)
def test_the_input_of_a_tool_is_read_with_its_keys_in_every_format(data):
    driver = guarded(KEEP_HOME, signals=PII)
    for call in (
        {"content": [{"type": "tool_use", "input": data}]},
        {"tool_calls": [{"function": {"arguments": data}}]},
        {"tool_calls": [{"function": {"arguments": json.dumps(data)}}]},
    ):
        assert called(driver.ask(messages=[{"role": "assistant"} | call])) == ["home"]


def test_json_in_a_text_block_is_unescaped_and_a_generated_image_is_not_text():
    result = {"type": "tool_result", "content": [{"type": "text", "text": json.dumps({"a": "b\nnightjar"})}]}
    assert (
        guarded({"when": SECRET, "refuse": True}).ask(messages=[user([result])])["reason"] == "guard_refused"
    )
    image = {"type": "image_generation_call", "result": "A" * 400}
    assert whole_text(Request(request_id="r", messages=[image, user("Bluer")])) == "Bluer"


def test_the_metadata_of_a_body_does_not_hide_that_of_the_request():
    signals = {"metadata": [{"name": "ward", "key": "app", "predicate": {"equals": "ward"}}]}
    driver = guarded({"when": {"type": "metadata", "name": "ward"}, "refuse": True}, signals=signals)
    for theirs in ({"trace": "1"}, {"app": "shop"}, None):
        decision = driver.ask(
            execute=True, prompt="Hi", metadata={"app": "ward"}, params={"metadata": theirs}
        )
        assert decision["reason"] == "guard_refused"


def test_guarded_work_has_a_queue_of_its_own():
    driver = guarded({"when": SECRET, "require": {"data_class": "pii"}})
    first, second, secret = (
        driver.ask(execute=True, prompt=text)["queue"] for text in ("a", "b", "nightjar")
    )
    assert first == second != secret


def test_only_guards_read_a_text_that_is_to_be_embedded():
    config = document(MODELS, routing={"signals": SIGNALS}, guards=[{"when": SECRET, "refuse": True}])
    urgent = {"name": "urgent", "priority": 9, "rules": {"type": "keyword", "name": "urgent"}}
    config["routing"]["decisions"].append(urgent | {"modelRefs": [{"model": "home"}]})
    driver = Driver(MODELS)
    driver.engine.reload(policy_of(config))
    ask = partial(driver.ask, execute=True, api="embeddings", preview=True)
    assert ask(params={"input": "urgent"})["route"] == "r"
    assert ask(params={"input": "nightjar"})["reason"] == "guard_refused"


def test_a_rival_in_a_partition_does_not_hide_what_a_guard_looks_for():
    partition = {"name": "p", "semantics": "exclusive", "members": ["law", "code"], "default": "code"}
    routing = {
        "signals": {"domains": [{"name": "law"}, {"name": "code"}]},
        "projections": {"partitions": [partition]},
    }
    driver = Driver(
        MODELS, routing=routing, guards=[{"when": {"type": "domain", "name": "law"}, "refuse": True}]
    )
    for law, reason in ((0.8, "guard_refused"), (None, "guard_refused"), (False, "declared_order")):
        assert driver.ask(guard_signals={"domain:code": 0.9, "domain:law": law})["reason"] == reason


def test_a_guard_has_its_composer_computed_and_fails_closed_without_it(monkeypatch):
    monkeypatch.setattr("selector.config.signals.LearnedSignals", Models)
    monkeypatch.setattr("selector.config.load.lints.warn_of_routes", lambda *_: None)
    signals = {
        "domains": [{"name": "law"}],
        "complexity": [{"name": "task", "composer": {"type": "domain", "name": "law"}}],
    }
    engine = guarded(
        {"when": {"type": "complexity", "name": "task:hard"}, "refuse": True}, signals=signals
    ).engine
    ask = partial(engine.route, Request(request_id="r", prompt="Hello", preview=True), 1.0, can_wait=True)
    with pytest.raises(NeedsJob) as raised:
        ask()
    assert raised.value.guard_kinds == {"complexity", "domain"}
    for law, reason in ((True, "guard_refused"), (None, "guard_refused"), (False, "declared_order")):
        found = JobOutput(signals={}, guard_signals={"complexity:task:hard": True, "domain:law": law})
        assert ask(job_output=found)["reason"] == reason


def test_a_recorded_call_that_waited_for_a_guards_signal_is_queued_again(learned):
    ask = learned(guards=[{"when": {"type": "jailbreak", "name": "attack"}, "refuse": True}])
    assert ask(JobOutput(), execute=True, preview=None, input_tokens=5)["reason"] == "queued"


def test_a_recording_without_prompts_cannot_judge_a_new_or_changed_guard():
    guard = {"when": SECRET, "refuse": True}
    old = guarded(guard)
    live = old.ask(prompt="Hello")
    recorded = Request(request_id="r", input_tokens=5, guard_signals=live["guards"]["signals"], preview=True)
    other_words = {"keywords": [{"name": "secret", "keywords": ["hello"]}]}
    for other, needed in ((guarded(guard), []), (guarded(guard, signals=other_words), ["keyword:secret"])):
        request = translated(recorded, old.engine.policy, other.engine.policy, None)
        assert lacking(other.engine.route(request, other.now), live) == needed
    assert lacking(guarded(KEEP_HOME, signals=PII).ask(input_tokens=5), Driver(MODELS).ask()) == [
        "pii:strict"
    ]
