"""What the engine does on a looper's route, before any job runs."""

import pytest
import yaml

from selector import ConfigError, load_policy
from tests.builders import Driver, calling, document

REFS = [{"model": "A"}, {"model": "B"}]


def fusion(judge=None, **algorithm):
    block = {"type": "fusion", "fusion": {"model": "J"}} | algorithm
    places = {"backend_refs": [{"name": "us", "region": "us"}, {"name": "eu", "region": "eu"}]}
    return Driver({"A": places, "B": places, "J": judge or places}, block, REFS, **calling())


def test_it_answers_running_with_a_seat_for_everyone_and_takes_no_lease():
    driver = fusion()
    decision = driver.ask("r1", prompt="a secret", region="eu")
    assert (decision["status"], decision["code"], "model" in decision) == ("running", 202, False)
    seats = decision["job"]["pool"] | decision["job"]["named"]
    assert {name: seat["deployment"] for name, seat in seats.items()} == dict.fromkeys("ABJ", "eu")
    assert "secret" not in str(decision) and not driver.engine.tables.leases.open
    assert driver.ask("r1", prompt="another") is decision


@pytest.mark.parametrize(
    ("judge", "fields", "reason"),
    [
        ({"backend_refs": [{"region": "us"}]}, {"region": "eu"}, "region"),
        ({"tenants": ["ours"]}, {"tenant": "theirs"}, "tenant"),
        ({"data_classes": ["public"]}, {"data_class": "secret"}, "data_class"),
        ({"context_window_size": 10}, {"input_tokens": 11}, "context"),
        (None, {"exclude": ("J",)}, "excluded"),
    ],
)
def test_a_judge_passes_the_requests_constraints_or_the_request_is_refused(judge, fields, reason):
    decision = fusion(judge).ask(prompt="hi", **fields)
    assert (decision["status"], decision["reason"]) == ("unavailable", "required_model_excluded")
    assert decision["rejected"] == {"J": [reason]}


def test_minimum_candidates_counts_those_that_can_be_called_now():
    driver = Driver({"A": {}, "B": {}}, {"type": "ratings", "minimum_candidates": 2}, **calling())
    assert driver.ask(prompt="hi", exclude=("A",))["reason"] == "minimum_candidates"
    driver.end(model="A", http_status=429)
    assert driver.ask(prompt="hi")["reason"] == "minimum_candidates"


@pytest.mark.parametrize(
    ("fields", "status", "reason"),
    [
        ({}, "invalid", "no_prompt"),
        ({"preview": True}, "running", "job_started"),
        ({"prompt": "hi", "model": "vllm-sr/fusion"}, "running", "job_started"),
        ({"prompt": "hi", "model": "vllm-sr/remom"}, "invalid", "unknown_model"),
        ({"prompt": "hi", "model": "B", "route": "r"}, "selected", "pinned"),
    ],
)
def test_requests(fields, status, reason):
    decision = fusion().ask(**fields)
    assert (decision["status"], decision["reason"]) == (status, reason)


def test_a_looper_that_drops_tools_does_not_need_models_that_take_them():
    driver = Driver({"A": {"capabilities": ["chat"]}}, {"type": "ratings"}, **calling())
    assert driver.ask(prompt="hi", tools=[{"type": "function"}])["status"] == "running"


def test_templates_and_schemas_are_read_as_written():
    template = "{{range $i, $r := .ReferenceResponses}}{{add $i 1}} ${WORD}{{end}}"
    schema = {"$ref": "#/$defs/n", "$defs": {"n": {"enum": [1, "1", True, None, 2.5], "const": None}}}
    blocks = {
        "remom": {"breadth_schedule": [2], "synthesis_template": template},
        "confidence": {"json_schema": schema},
    }
    settings = {}
    for name, block in blocks.items():
        text = yaml.safe_dump(document({"A": {}}, {"type": name, name: block}, **calling()))
        (route,) = load_policy(text, environ={"WORD": "w"}).all_routes()
        settings[name] = route.looper.settings
    assert settings["remom"].synthesis_template == template.replace("${WORD}", "w")
    assert settings["confidence"].json_schema == schema


def test_secrets_stay_out_of_the_version_and_of_faults():
    versions = {
        Driver(
            {"A": {}}, {"type": "ratings"}, **calling(headers={"authorization": key})
        ).engine.policy.version
        for key in ("one", "two")
    }
    assert len(versions) == 1
    with pytest.raises(ConfigError, match="endpoint") as raised:
        Driver({"A": {}}, {"type": "ratings"}, **calling("ftp://user:hunter2@host"))
    assert "hunter2" not in str(raised.value)


def test_named_models_meet_the_candidate_requirements():
    known = {"context_window_size": 9000, "max_output_tokens": 1000}
    driver = Driver(
        {"A": known, "B": known, "J": {}},
        {"type": "fusion", "fusion": {"model": "J"}},
        REFS,
        routing={"candidate_requirements": {"context": "known_limits"}},
        **calling(),
    )
    decision = driver.ask(prompt="hi", max_output_tokens=10)
    assert (decision["reason"], decision["rejected"]) == (
        "required_model_excluded",
        {"J": ["limits_unknown"]},
    )
