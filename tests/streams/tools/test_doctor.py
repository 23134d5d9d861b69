"""`selector doctor`. Its checks of rights are in tests/streams/kafka/test_security.py, which has an authorizer."""

import json

import pytest
import yaml
from click.testing import CliRunner

from harness.broker import free_port
from harness.builders import calling, document
from harness.pools import name_server, replicas
from harness.rig import until
from streams.cli import cli
from streams.kafka.cluster import Cluster
from streams.tools.doctor.kafka import check_rights, check_topics
from streams.tools.doctor.needs import Right
from streams.tools.doctor.survey import Survey, Topic
from tests.doctors import doctor

KEY = "sk-never-shown"


def topics_of(rig):
    return {name for name in rig.producer.list_topics(timeout=10).topics if name.startswith(rig.prefix)}


def test_missing_topics_are_fine_only_for_a_worker_and_are_not_created(real_kafka, rig):
    assert not doctor(rig.config, *rig.flags)["problem"]
    found = doctor(rig.config, *rig.flags, "--process", "runner")
    kinds = "jobs", "results", "requests", "completions", "dead-letters"
    assert [each["message"] for each in found["problem"]] == [
        f"{rig.topic(k)} does not exist." for k in kinds
    ]
    assert all(each["remedy"].startswith("Start a worker first") for each in found["problem"])
    assert topics_of(rig) == set()


def test_each_fault_of_a_topic_comes_with_its_command(real_kafka, rig):
    rig.configure(document({"A": {}, "B": {}}, {"type": "ratings"}, **calling()))
    rig.create(requests=2, completions=1, decisions=2, checkpoints=2, jobs=2, results=2)
    until(lambda: len(topics_of(rig)) == 6)
    rig.set_config("decisions", {"max.message.bytes": "999999"})
    rig.set_config("jobs", {"cleanup.policy": "compact"})
    found = doctor(rig.config, *rig.flags)
    remedies = {
        status: [each["remedy"].partition(f"--alter --topic {rig.prefix}.")[2] for each in found[status]]
        for status in ("problem", "warning")
    }
    assert remedies == {
        "problem": [
            "completions --partitions 2",
            "decisions --add-config max.message.bytes=1048588",
            "jobs --add-config cleanup.policy=delete",
        ],
        "warning": ["checkpoints --add-config cleanup.policy=compact"],
    }


@pytest.mark.parametrize(
    ("leader", "replicas", "isr", "least", "statuses"),
    [
        (1, [1, 2, 3], [1, 2], "2", ["ok"]),
        (1, [1, 2, 3], [1], "2", ["problem"]),
        (-1, [1, 2, 3], [1], "1", ["problem"]),
        (1, [1], [1], "1", ["warning"]),
        (1, [1, 2, 3], [1, 2, 3], "4", ["warning"]),
    ],
)
def test_replicas_in_a_cluster_of_three(leader, replicas, isr, least, statuses):
    partition = {"partition": 0, "leader": leader, "replicas": replicas, "isr": isr}
    found = Survey(3, [], {"selector.requests": Topic(True, [partition], {"min.insync.replicas": least})})
    rights = [Right("topic", "selector.requests", "READ")]
    assert [each.status for each in check_topics(Cluster("k:1"), None, rights, set(), found)] == statuses


def test_a_right_that_the_broker_does_not_tell_of_is_not_taken_as_granted():
    findings = check_rights(Cluster("k:1"), [Right("group", "g", "READ")], Survey(1, []))
    assert [(each.status, "READ on the group g" in each.message) for each in findings] == [
        ("unchecked", True),
        ("unchecked", False),
    ]


def test_a_bad_policy_does_not_hide_an_absent_broker(tmp_path):
    (file := tmp_path / "policy.yaml").write_text("version: v0.3\nproviders: [\n")
    ran = CliRunner().invoke(cli, ["doctor", "--config", str(file), "--broker", f"127.0.0.1:{free_port()}"])
    lines = ran.stdout.splitlines()
    assert [line.split()[1] for line in lines if line.startswith("problem")] == ["policy", "broker"]
    assert (ran.exit_code, "Cannot reach Kafka" in ran.stdout, ran.stdout.count("Remedy: ")) == (1, True, 6)


def test_missing_keys_are_named_and_a_pasted_key_is_not(tmp_path, monkeypatch):
    monkeypatch.delenv("GROQ_API_KEY", raising=False)
    backends = {"A": {"provider": "groq"}, "B": {"base_url": "http://127.0.0.1:9", "api_key_env": KEY}}
    policy = document(
        {name: {"backend_refs": [backend]} for name, backend in backends.items()},
        tenants=[{"name": "acme", "api_key_env": "NO_SUCH_TENANT_KEY"}],
    )
    (file := tmp_path / "policy.yaml").write_text(yaml.safe_dump(policy))
    text = json.dumps(doctor(file, "--standalone")["problem"])
    assert ("Set GROQ_API_KEY" in text, "$NO_SUCH_TENANT_KEY is not set" in text) == (True, True)
    assert ("names no variable" in text, KEY in text) == (True, False)


def test_deployments_are_called_only_when_asked(server, tmp_path):
    refusal = (401, json.dumps({"error": {"message": f"Bad key {KEY}", "code": KEY}}).encode(), {})
    reasoning = (400, b'{"error": {"message": "Use max_completion_tokens instead."}}', {})
    cases = {
        "well": ("OK", "ok", "answered"),
        "claude": ("OK", "ok", "answered"),
        "reasoning": (lambda body: reasoning if "max_tokens" in body else "OK", "ok", "answered"),
        "embedder": (lambda body: 404 if "messages" in body else "OK", "ok", "embedding"),
        "busy": (429, "warning", "rate_limited"),
        "locked": (refusal, "problem", "unauthorized (HTTP 401)"),
        "absent": (404, "problem", "model_not_found"),
        "website": (b"<html>", "problem", "not_an_answer"),
        "frozen": ("hang", "problem", "timeout"),
        "down": ("OK", "problem", "unreachable"),
    }
    server.script.update({name: script for name, (script, *_) in cases.items()})
    models = {name: {"backend_refs": [{"base_url": server.url, "api_key": KEY}]} for name in cases}
    models["claude"]["api_format"] = "anthropic"
    models["down"]["backend_refs"][0]["base_url"] = f"http://127.0.0.1:{free_port()}"
    (file := tmp_path / "policy.yaml").write_text(yaml.safe_dump(document(models)))
    assert (doctor(file, "--standalone")["problem"], server.calls) == ([], [])
    found = doctor(file, "--standalone", "--call-deployments", "--call-timeout", 1.5)
    for name, (_, status, words) in cases.items():
        assert any(
            each["message"].startswith(f"{name}/") and words in each["message"] for each in found[status]
        )
    assert KEY not in json.dumps(found)
    (seen,) = (each for each in server.calls if each.body["model"] == "claude")
    assert (seen.path, seen.headers["x-api-key"]) == ("/v1/messages", KEY)


def test_each_replica_of_a_pool_is_called(tmp_path):
    with name_server() as names, replicas("127.0.0.2", "127.0.0.3") as (port, servers):
        names.records["pool.test"] = list(servers)
        servers["127.0.0.3"].script["M"] = 500
        dns = {"nameservers": [names.address]}
        backends = [
            {"name": name, "base_url": f"http://{name}.test:{port}", "dns": dns} for name in ("pool", "gone")
        ]
        (file := tmp_path / "policy.yaml").write_text(
            yaml.safe_dump(document({"M": {"backend_refs": backends}}))
        )
        found = doctor(file, "--standalone", "--call-deployments")
    assert [each["message"].split()[0] for each in found["problem"]] == ["M/pool@127.0.0.3", "M/gone"]
    assert found["ok"][-1]["message"].startswith("M/pool@127.0.0.2 answered")
