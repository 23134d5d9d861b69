"""A broker of its own, with TLS, SASL, access lists and a hosted service's limits. The last test stops it."""

import asyncio
import base64
import json
import os
import re
import ssl
import subprocess
import time

import pytest
from aiokafka.errors import MessageSizeTooLargeError
from confluent_kafka.admin import AclBinding, AclBindingFilter, AdminClient, ConfigResource

from harness.broker import free_port
from harness.builders import ROOT, calling, document
from harness.hosted_broker import HostedBroker
from harness.model_server import Say
from harness.rig import SELECTOR, Rig, selector, start_gateway, until
from streams.client import Client
from streams.errors import Failure
from streams.kafka.cluster import Cluster
from streams.kafka.properties import parse
from streams.kafka.records import write
from streams.kafka.tokens import TokenProvider
from streams.kafka.topics import TopicSettings, prepare_topics
from tests.doctors import doctor
from tests.gateways import chat, sdks

PASSWORD = "correct-horse"


@pytest.fixture(scope="module")
def secured(java):
    broker = HostedBroker()
    for name in ("broker", "client"):
        request = (
            f"req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN={name} -addext subjectAltName=IP:127.0.0.1"
        )
        command = ["openssl", *request.split(), "-keyout", f"{name}.key", "-out", f"{name}.crt"]
        subprocess.run(command, cwd=broker.folder, check=True, capture_output=True)
    (broker.folder / "broker.pem").write_text(
        "".join((broker.folder / f"broker.{e}").read_text() for e in ("key", "crt"))
    )
    broker.sasl, broker.mutual = (f"127.0.0.1:{free_port()}" for _ in range(2))
    for key in ("listeners", "advertised.listeners"):
        broker.properties[key] += f",SASL_SSL://{broker.sasl},SSL://{broker.mutual}"
    module = "org.apache.kafka.common.security"
    broker.properties["listener.security.protocol.map"] += ",SASL_SSL:SASL_SSL,SSL:SSL"
    broker.properties |= {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": "broker.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": "client.crt",
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512,OAUTHBEARER",
        "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": (
            f'{module}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";'
        ),
        "listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms": 3_600_000,
        "listener.name.sasl_ssl.plain.sasl.jaas.config": f'{module}.plain.PlainLoginModule required user_app="{PASSWORD}";',
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": f"{module}.scram.ScramLoginModule required;",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:CN=client",
    }
    broker.format_options = ["--add-scram", f"SCRAM-SHA-512=[name=app,password={PASSWORD}]"]
    with broker:
        yield broker


@pytest.fixture
def rig(secured, tmp_path):
    with Rig(secured.address, tmp_path) as rig:
        rig.configure(document({"A": {}}))
        rig.allow("User:app")
        yield rig


def login(secured, mechanism):
    return [
        "--broker",
        secured.sasl,
        "--tls-ca",
        secured.folder / "broker.crt",
        "--sasl-mechanism",
        mechanism,
        "--sasl-username",
        "app",
    ]


@pytest.mark.parametrize("mechanism", ["PLAIN", "scram-sha-512"])
def test_sasl_over_tls_without_the_right_to_create_topics(secured, rig, mechanism):
    def attempt(password):
        arguments = ["run", "--config", rig.config, "--topic-prefix", rig.prefix, *login(secured, mechanism)]
        result = selector(*arguments, env=os.environ | {"SELECTOR_SASL_PASSWORD": password})
        assert (result.returncode, password in result.stderr) == (1, False)
        return result.stderr.splitlines()

    (line,) = attempt("wrong-horse")
    assert "authentication failed" in line
    assert "lacks the right CREATE" in attempt(PASSWORD)[-1]
    rig.create(requests=2, completions=2, decisions=2, checkpoints=2, **{"dead-letters": 1})
    (rig.folder / "password").write_text(PASSWORD + "\r\n")
    rig.start(*login(secured, mechanism), "--sasl-password-file", "password")
    assert rig.ask()["status"] == "selected"


def token(user, life_s=600):
    """A JWT that Kafka's unsecured validator accepts."""
    parts = {"alg": "none"}, {"sub": user, "iat": time.time() - 100, "exp": time.time() + life_s}
    return "".join(base64.urlsafe_b64encode(json.dumps(p).encode()).decode().rstrip("=") + "." for p in parts)


def with_token(secured, rig, user, life_s=600):
    (file := rig.folder / f"{user}.token").write_text(token(user, life_s) + "\n")
    flags = [
        "--broker",
        secured.sasl,
        "--topic-prefix",
        rig.prefix,
        "--tls-ca",
        secured.folder / "broker.crt",
    ]
    return [*flags, "--sasl-token-file", file]


def grant(rig, user, rights):
    admin = AdminClient(rig.client)
    grants = [
        AclBinding(kind, name, "LITERAL", f"User:{user}", "*", act, "ALLOW") for kind, name, act in rights
    ]
    for granted in admin.create_acls(grants).values():
        granted.result()
    everything = AclBindingFilter("ANY", None, "ANY", f"User:{user}", None, "ANY", "ANY")
    until(lambda: set(grants) <= set(admin.describe_acls(everything).result()))


def documented_rights(rig, who):
    """The rights of the manual's rows that begin with `who`."""
    table = (ROOT / "docs/kafka.md").read_text().partition("## Access rights")[2]
    for row in re.findall(rf"^\| {who}.*", table, re.MULTILINE):
        *topics, groups = (re.findall("`(.+?)`", cell) for cell in row.split("|")[2:6])
        for act, kinds in zip(("READ", "WRITE", "DESCRIBE"), topics, strict=True):
            yield from (("TOPIC", rig.topic(kind), act) for kind in kinds)
        yield from (("GROUP", name.replace("selector", rig.prefix), "READ") for name in groups)


def test_each_process_works_with_a_token_and_only_the_rights_in_the_manual(secured, rig, server):
    def user(name, who):
        grant(rig, name, documented_rights(rig, who))
        return with_token(secured, rig, name)

    helper = {"type": "prompt", "prompt": {"model": "H", "instructions": "Choose."}}
    config = document(
        {"A": {}, "B": {}, "H": {}}, helper, [{"model": "A"}, {"model": "B"}], **calling(server.url)
    )
    config["routing"]["decisions"][0]["name"] = "helped"
    config["routing"]["decisions"] += [
        {"name": "plain", "modelRefs": [{"model": "A"}]},
        {"name": "loop", "modelRefs": [{"model": "A"}, {"model": "B"}], "algorithm": {"type": "ratings"}},
    ]
    rig.configure(config | {"tenants": [{"name": "acme", "rpm": 60}]})
    server.script.update({name: Say("an answer") for name in "ABH"})
    kinds = "requests completions decisions checkpoints dead-letters jobs results replies fleet shadow usage"
    rig.create(**dict.fromkeys([*kinds.split(), "logs"], 1))
    grant(rig, "worker", [("TOPIC", rig.topic("logs"), "READ")])
    runner = [SELECTOR, "jobs", "--config", rig.config, *user("runner", "Job runner")]
    with (runner_log := rig.folder / "runner.log").open("w") as log:
        rig.runners.append(subprocess.Popen(runner, stderr=log))
    extras = ["--no-jobs", "--scope", "fleet", "--shadow", rig.config, "--litellm-topic", rig.topic("logs")]
    worker = rig.start(*user("worker", "Worker"), *extras, "--checkpoint-seconds", 0.2)

    client = [*user("client", "Client"), "--prompt", "Hello", "--timeout", 30]
    looping = json.dumps({"request_id": "job", "reply_to": rig.topic("replies")})
    (rig.folder / "trace.csv").write_text("input_tokens,output_tokens\n5,5\n")
    batch = [ROOT / "examples/batch.jsonl", "-o", rig.folder / "answers.jsonl", "--route", "loop"]
    for arguments in (
        ["route", *client, "--route", "helped"],
        ["route", *client, "--route", "loop", looping],
        ["load", *user("load", "selector load"), "--flat-out", "--route", "plain", rig.folder / "trace.csv"],
        ["batch", *user("batch", "selector batch"), *batch],
        ["record", *user("record", "selector record")],
        ["report", *user("report", "selector report"), "--config", rig.config],
        ["explain", *user("explain", "selector explain"), "job"],
    ):
        ran = selector(*arguments)
        assert (ran.returncode, "right" in ran.stderr) == (0, False), ran.stdout + ran.stderr
    with start_gateway(rig.config, *user("gateway", "Gateway"), "--decision-timeout-ms", 5000) as gateway:
        assert chat(sdks(gateway)[0], "loop")[1]["decided-by"] == "worker"
        assert (gateway.stop(), "lacks" in gateway.log.read_text()) == (0, False)
    until(lambda: (rig.send("logs", "unreadable"), worker.status()["dead_letters"])[1])
    payload = json.loads((ROOT / "tests/samples/litellm-payloads.json").read_text())[1]
    completions = len(rig.records("completions", 7))
    rig.send("logs", json.dumps(payload | {"model_group": "A"}))
    counts = {"completions": completions + 1, "replies": 2, "checkpoints": 1, "fleet": 1, "shadow": 1}
    for kind, count in (counts | {"dead-letters": 1}).items():
        rig.records(kind, count, settle=False)
    logs = worker.log.read_text() + runner_log.read_text()
    assert not re.search(f"Authoriz|lacks|is down|compacted|{token('any').partition('.')[0]}", logs), logs


def test_the_doctor_asks_for_the_rights_in_the_manual_and_names_each_that_is_missing(secured, rig):
    def problems(user, process):
        extras = ["--scope", "fleet", "--shadow", rig.config, "--litellm-topic", rig.topic("logs")]
        found = doctor(rig.config, *with_token(secured, rig, user), "--process", process, *extras)
        assert token("any").partition(".")[0] not in json.dumps(found)
        return [each["message"] for each in found["problem"]]

    config = document({"A": {}, "B": {}}, {"type": "ratings"}, **calling())
    for model in config["providers"]["models"]:
        model["backend_refs"] = [{"base_url": "http://127.0.0.1:9"}]
    rig.configure(config | {"tenants": [{"name": "acme", "rpm": 60}]})
    rows = {"worker": "Worker", "runner": "Job runner", "gateway": "Gateway"}
    rights = {process: set(documented_rights(rig, who)) for process, who in rows.items()}
    rights["worker"].add(("TOPIC", rig.topic("logs"), "READ"))
    for process in rows:
        grant(rig, f"whole-{process}", rights[process])
    assert "TopicAuthorizationFailedError" in problems("whole-worker", "worker")[0]  # it may not create them
    kinds = (
        "requests completions decisions checkpoints dead-letters jobs results replies fleet shadow usage logs"
    )
    rig.create(**dict.fromkeys(kinds.split(), 1))
    for process in rows:
        until(lambda process=process: not problems(f"whole-{process}", process), 10)
        assert set(problems("nobody", process)) == {
            f"This Kafka user lacks {act} on the {kind.lower()} {name}."
            for kind, name, act in rights[process]
            if name != rig.topic("replies")
        }
    # It may describe this topic, and so only the broker's list of its operations shows what is missing.
    assert f"This Kafka user lacks WRITE on the topic {rig.topic('decisions')}." in problems(
        "whole-gateway", "worker"
    )


def test_a_refused_or_missing_token_is_named_and_never_shown(secured, rig):
    flags = with_token(secured, rig, "app", life_s=-50)
    assert "refused the token" in (stderr := selector("route", *flags).stderr)
    assert flags[-1].read_text().strip() not in stderr
    flags[-1].write_text("two words")
    assert "No token for Kafka" in selector("route", *flags).stderr


def test_the_client_names_a_missing_right_and_outlives_it_and_its_tokens(secured, rig):
    rig.start()
    grant(rig, "caller", [("TOPIC", rig.topic(k), "DESCRIBE") for k in ("requests", "decisions", "replies")])
    grant(rig, "caller", [("TOPIC", rig.topic("completions"), "WRITE")])
    issued = []
    login = {
        "security_protocol": "SASL_SSL",
        "ssl_context": ssl.create_default_context(cafile=secured.folder / "broker.crt"),
        "sasl_mechanism": "OAUTHBEARER",
        "sasl_oauth_token_provider": TokenProvider(lambda: issued.append(1) or token("caller", 3), {}),
    }

    async def main():
        async with Client(secured.sasl, topic_prefix=rig.prefix, **login) as client:
            grant(rig, "caller", [("TOPIC", rig.topic("requests"), "WRITE")])
            with pytest.raises(ConnectionError, match=f"READ on the topic {rig.topic('decisions')}"):
                await client.route(timeout=30)
            grant(rig, "caller", [("TOPIC", rig.topic("decisions"), "READ")])
            await asyncio.sleep(3.5)  # every token so far expires
            before = len(issued)
            assert (await client.route(timeout=30))["status"] == "selected"
            assert len(issued) > before

    asyncio.run(main())


def prepare(secured, prefix, retention_hours=None):
    asyncio.run(
        prepare_topics(TopicSettings(Cluster(secured.address, prefix), 1, None, retention_hours), ["fleet"])
    )


@pytest.mark.parametrize(
    ("prefix", "explanation", "segment_mib"),
    [("picky", "This plan has no segment.ms", 50), ("vague", "Not on this plan", 1024)],
)
def test_topics_are_made_without_the_settings_that_are_refused(
    secured, rig, caplog, prefix, explanation, segment_mib
):
    prepare(secured, prefix, retention_hours=1)
    assert explanation in caplog.text
    admin, resource = AdminClient(rig.client), ConfigResource("topic", f"{prefix}.checkpoints")
    settings = admin.describe_configs([resource])[resource].result()
    assert (settings["cleanup.policy"].value, int(settings["segment.bytes"].value)) == (
        "compact",
        segment_mib * 2**20,
    )
    caplog.clear()
    prepare(secured, prefix)
    assert "not compacted" not in caplog.text


def test_checkpoints_that_cannot_be_compacted_or_are_not(secured, rig, caplog):
    with pytest.raises(
        Failure, match=r"strict.checkpoints \(PolicyViolationError: This plan has no cleanup.policy"
    ):
        prepare(secured, "strict")
    rig.create(checkpoints=1)
    prepare(secured, rig.prefix)
    assert f"{rig.topic('checkpoints')} is not compacted" in caplog.text


def test_max_request_size_bounds_a_request_of_several_batches(secured, rig):
    rig.create(large=4)
    cluster = Cluster(secured.address, properties=parse({"max.request.size": 1_000_000}))

    async def main():
        async with cluster.plain_producer() as producer:
            with pytest.raises(MessageSizeTooLargeError):
                await write(producer, {(rig.topic("large"), 0): [(None, bytes(1_047_000), ())]})
            await write(
                producer, {(rig.topic("large"), p): [(None, bytes(400_000), ())] * 3 for p in range(4)}
            )

    asyncio.run(main())
    assert len(rig.records("large", 12)) == 12


def test_mutual_tls_and_a_prompt_exit_once_the_broker_is_gone(secured, rig):
    untrusting = selector("run", "--config", rig.config, "--broker", secured.mutual, "--tls")
    assert "is not trusted" in untrusting.stderr
    files = {"ca": "broker.crt", "cert": "client.crt", "key": "client.key"}
    worker = rig.start(
        "--broker", secured.mutual, *(f"--tls-{k}={secured.folder / name}" for k, name in files.items())
    )
    assert rig.ask()["status"] == "selected"
    secured.process.kill()
    until(lambda: not worker.is_ready())
    assert worker.get("/health")[0] == 200
    assert worker.stop() == 0
    assert "Traceback" not in worker.log.read_text()
