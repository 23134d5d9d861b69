"""What a call made for a caller and a looper left in Kafka, in version 1 of each format."""

import json
from types import SimpleNamespace

import jsonschema

from harness.builders import ROOT
from selector import Request
from selector.pipeline.execution import call_body
from streams.runner.steps import StepHeader, Steps
from streams.wire.admissions import admission_of, holds_something
from streams.wire.job_headers import job_header_of
from streams.wire.schemas import json_schema


def stored(topic):
    rows = map(json.loads, (ROOT / "tests/samples/execute-v1.jsonl").read_text().splitlines())
    return [
        SimpleNamespace(value=row["value"], headers=[(k, v.encode()) for k, v in row["headers"].items()])
        for row in rows
        if row["topic"] == topic
    ]


def test_a_stored_job_opens():
    header = job_header_of(record := stored("jobs")[0])
    assert (header.step, header.route, bool(header.queue)) == ("execute", "r", True)
    body = {"messages": [{"role": "user", "content": "Hello"}], "seed": 7}
    assert call_body(Request.model_validate_json(record.value)) == ("chat", body)


def test_stored_answers_tell_which_leases_a_runner_held():
    answers = [(found, json.loads(each.value)) for each in stored("jobs") if (found := admission_of(each))]
    assert [(each.kind, each.parent_id, each.is_granted) for each, _ in answers] == [
        ("route", "single", True),
        ("call", "looper", True),
    ]
    assert holds_something(decision := answers[0][1]["decision"])
    assert decision["request_id"] == answers[0][0].call_id


def test_a_stored_step_is_found_by_its_job_alone():
    (offset,) = [h.offset for h in map(job_header_of, stored("jobs")) if h and h.step == "looper"]
    ours, others = (
        Steps(StepHeader(version=1, request_id=name, offset=offset), stored("jobs"), None).earlier
        for name in ("looper", "other")
    )
    assert ([step.reply.content for step in ours.values()], others) == (["A answers"], {})


def test_stored_results_fit_the_contract():
    schema, results = json_schema("result"), [json.loads(each.value) for each in stored("results")]
    assert [(each["version"], each.get("model")) for each in results] == [(1, "A"), (1, None)]
    for result in results:
        jsonschema.validate(result, schema)
        assert result.keys() <= schema["properties"].keys()
