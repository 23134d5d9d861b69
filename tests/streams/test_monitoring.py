"""Probes, metrics, alerts and the dashboard. The tests share a worker, a runner and a gateway."""

import asyncio
import json
import re
import subprocess
from types import SimpleNamespace

import pytest
import yaml
from click.testing import CliRunner
from confluent_kafka import Consumer, Producer, TopicPartition
from prometheus_client.parser import text_string_to_metric_families

from harness.builders import ROOT, document
from harness.model_server import model_server
from harness.monitoring import CAN_GET_STUCK, FOLDER, dashboard_queries, rules, total
from harness.rig import Process, Rig, until
from streams.cli import cli
from streams.cli.jobs import child_command, jobs
from streams.kafka.cluster import Cluster
from streams.kafka.group_lag import GroupLag
from streams.kafka.topics import connect

LOOKS_OFTEN = "import streams.kafka.group_lag as lag; lag.LOOK_S = 0.1"
MANUAL = ROOT / "docs/monitoring.md"
REFERENCE = ROOT / "docs/reference/metrics.md"
TOKEN = {"Authorization": "Bearer sesame"}


@pytest.fixture(scope="module")
def served(broker, tmp_path_factory):
    with model_server() as server, Rig(broker, tmp_path_factory.mktemp("monitoring")) as rig:
        backend = {"name": "only", "base_url": f"{server.base_url}/v1"}
        models = {
            "a": {"price": 2, "backend_refs": [backend]},
            "keyless": {"price": 2, "backend_refs": [backend]},
            "slow": {"price": 2, "backend_refs": [backend | {"rpm": 1}]},
        }
        tenants = [{"name": "acme", "budget": {"amount": 10, "period": "month"}}]
        config = document(models, tenants=tenants)
        config["routing"]["decisions"] = [{"name": f"to-{n}", "modelRefs": [{"model": n}]} for n in models]
        rig.configure(config)
        rig.create(jobs=4, results=4)
        (token := rig.folder / "token").write_text("sesame\n")
        arguments = ["jobs", "--config", rig.config, *rig.flags, "--http-token-file", token]
        with (
            Process(rig.folder, "runner", arguments) as runner,
            Process(rig.folder, "gateway", ["gateway", "--config", rig.config, *rig.flags]) as gateway,
        ):
            worker = rig.start("--no-jobs", prelude=CAN_GET_STUCK + LOOKS_OFTEN)
            until(lambda: runner.is_ready() and gateway.is_ready(), 60)
            yield SimpleNamespace(rig=rig, worker=worker, runner=runner, gateway=gateway)


def test_a_runner_has_open_probes_and_guarded_metrics(served):
    runner = served.runner
    assert (runner.get("/health")[0], json.loads(runner.get("/ready")[1])) == (200, {"ready": True})
    assert (
        runner.get("/metrics")[0] == runner.get("/metrics", headers={"Authorization": "Bearer é"})[0] == 401
    )
    assert total(runner.get("/metrics", headers=TOKEN)[1], "selector_runner_ready") == 1


def test_a_runner_counts_results_and_the_jobs_that_wait_for_a_limit(served):
    def value(name, **labels):
        return total(served.runner.get("/metrics", headers=TOKEN)[1], f"selector_runner_{name}", **labels)

    until(lambda: served.rig.ask(execute=True, prompt="Hi", route="to-slow")["code"] < 400)
    until(lambda: value("results_total", status="ok") == 1)
    for _ in range(3):
        served.rig.ask(execute=True, prompt="Hi", route="to-slow")
    until(lambda: value("jobs_waiting", kind="result") == value("lag_records", kind="result") == 3)
    assert 0 < value("oldest_wait_seconds") < 180


def test_a_workers_runner_does_not_take_the_workers_address(monkeypatch):
    taken = "127.0.0.1:7"
    flags = ["--config=p.yaml", "--broker=unused:1", f"--http={taken}"]
    assert not [
        each for each in child_command(cli.commands["run"].make_context("run", list(flags))) if taken in each
    ]

    addresses = []

    async def run_jobs(reader, config, settings):
        addresses.append(settings.http)

    monkeypatch.setattr("streams.runner.service.run_jobs", run_jobs)
    monkeypatch.setattr("streams.loop.run_loop", asyncio.run)
    monkeypatch.setattr("streams.cli.jobs.format_logs", lambda _: None)
    for child, env in [
        (True, {"SELECTOR_HTTP": taken}),
        (True, {"SELECTOR_HTTP": taken, "SELECTOR_JOBS_HTTP": ":9"}),
        (False, {"SELECTOR_HTTP": ":8"}),
        (False, {}),
    ]:
        ran = CliRunner().invoke(jobs, [*flags[:2], *["--child"] * child], env=env, catch_exceptions=False)
        assert ran.exit_code == 0, ran.output
    assert addresses == [None, ("127.0.0.1", 9), ("127.0.0.1", 8), None]


def reader_of(process):
    return lambda name, **labels: total(process.get("/metrics")[1], f"selector_{name}", **labels)


def test_times_and_budget_count_a_completion_once(served):
    rig, value = served.rig, reader_of(served.worker)
    times = {"ttft_ms": 100, "duration_ms": 2100, "input_tokens": 499_899, "output_tokens": 101}
    first, failed = (rig.ask(route="to-a", tenant="acme") for _ in range(2))
    for _ in range(2):
        rig.complete(first, **times)
    rig.complete(failed, status="server_error", duration_ms=5)
    rig.producer.flush()
    until(lambda: value("reports_total", outcome="duplicate") and value("calls_total", status="server_error"))
    a = {"model": "a", "deployment": "only"}
    assert [value("ttft_seconds_bucket", le=le, **a) for le in ("0.05", "0.1", "+Inf")] == [0, 1, 1]
    assert (value("tpot_seconds_sum", **a), value("call_duration_seconds_sum", **a)) == (0.02, 2.1)
    assert (value("budget_spent", tenant="acme"), value("budget_amount", tenant="acme")) == (1, 10)


def test_a_gateway_times_its_calls(served):
    body = json.dumps({"model": "to-a", "messages": [{"role": "user", "content": "Hi"}]}).encode()
    assert served.gateway.get("/v1/chat/completions", body, {"Content-Type": "application/json"})[0] == 200
    until(lambda: reader_of(served.gateway)("gateway_call_duration_seconds_count", model="a") == 1)


def test_a_dead_key_shows_as_a_cooldown(served):
    rig, value = served.rig, reader_of(served.worker)
    assert value("deployment_cooldown") is None
    for decision in [rig.ask(route="to-keyless") for _ in range(5)]:
        rig.complete(decision, http_status=401)
    until(lambda: value("deployment_cooldown", model="keyless", cause="unauthorized") == 1)


def test_the_lag_of_a_worker_that_has_stopped_fetching_is_true(served, request):
    rig, value = served.rig, reader_of(served.worker)
    place = {"topic": rig.topic("requests"), "partition": "2"}
    until(lambda: value("group_lag_records", **place) == 0)
    (rig.folder / "stuck").touch()
    request.addfinalizer(lambda: (rig.folder / "stuck").unlink(missing_ok=True))
    until((rig.folder / "is-stuck").exists)
    # The client has one fetch under way, which sees the first records and none of the later ones.
    # The gateway and the runner write to this topic too, so the lag may be higher than what is sent here.
    for count in range(1, 8):
        rig.send("requests", {"request_id": f"late-{count}", "preview": True}, partition=2)
        rig.producer.flush()
        until(lambda count=count: value("group_lag_records", **place) >= count)
    until(lambda: value("group_stalled_seconds", **place) > 0)
    assert value("lag_records", **place) >= 7
    (rig.folder / "stuck").unlink()
    until(lambda: value("lag_records", **place) == value("group_stalled_seconds", **place) == 0)


def test_the_marker_of_a_transaction_is_no_stall(real_kafka, rig):
    rig.create(requests=2)
    topic, cluster = rig.topic("requests"), Cluster(rig.broker, rig.prefix)
    producer = Producer(rig.client | {"transactional.id": rig.prefix})
    producer.init_transactions(30)
    producer.begin_transaction()
    for partition in (0, 1):
        producer.produce(topic, b"{}", partition=partition)
    producer.commit_transaction(30)
    member = Consumer(rig.client | {"group.id": rig.prefix})
    member.commit(offsets=[TopicPartition(topic, 0, 1)], asynchronous=False)
    member.close()

    async def main():
        watch = GroupLag(cluster, rig.prefix, [topic])
        async with asyncio.timeout(30), connect(cluster) as admin, cluster.consumer() as consumer:
            while watch.by_partition.get((topic, 0), (0,))[0] != 1:  # the marker is written after the commit
                await watch.look(admin, consumer)
            for _ in range(2):
                await watch.look(admin, consumer)
        return watch.by_partition

    lags = asyncio.run(main())
    assert lags[topic, 0] == (0, 0)
    assert lags[topic, 1].records == 2
    assert lags[topic, 1].stalled_s > 0


def listed():
    """The reference's metrics, each with its type and labels."""
    rows = re.findall(r"^\| `(selector_\w+)(?:\{(.*?)\})?` \| (\w+) \|", REFERENCE.read_text(), re.MULTILINE)
    return {name: (kind, set(re.findall(r"\w+", labels))) for name, labels, kind in rows}


def test_the_reference_lists_every_metric_and_no_label_comes_from_an_event(served):
    rig = served.rig
    for field in ("route", "model", "tenant", "capabilities"):
        decision = rig.ask(**{"route": "to-a", field: ["made-up"] if field == "capabilities" else "made-up"})
        report = {
            "request_id": decision["request_id"],
            "duration_ms": 1,
            "route": "made-up",
            "tenant": "made-up",
        }
        rig.send("completions", report | {"model": "made-up"})
        rig.send("completions", report | {"model": "a", "deployment": "made-up", "attempt": 2})
    until(lambda: reader_of(served.worker)("call_duration_seconds_count", deployment=""))
    text = "".join(
        each.get("/metrics", headers=TOKEN)[1] for each in (served.worker, served.runner, served.gateway)
    )
    assert "made-up" not in text
    kinds = dict(re.findall(r"^# TYPE (selector_\w+)(?<!_created) (\w+)", text, re.MULTILINE))
    assert kinds == {name: kind for name, (kind, _) in listed().items()}
    for family in text_string_to_metric_families(text):
        if entry := listed().get(family.name + "_total" * (family.type == "counter")):
            assert all(each.labels.keys() - {"le"} == entry[1] for each in family.samples), family.name


def test_rules_and_dashboard_name_only_real_metrics_and_labels():
    metrics = listed()
    for text in [rule["expr"] for rule in rules()] + [text for _, text in dashboard_queries()]:
        names = re.findall(r"(?<![:\w])selector_\w+", text) or ["selector_group_lag_records"]
        labels = {"namespace", "job", "instance", "le"}
        for name in names:
            histogram = re.sub("_(bucket|count|sum)$", "", name)
            assert name in metrics or metrics[histogram][0] == "histogram"
            labels |= metrics[histogram][1]
        used = re.findall(r"(\w+)[=!][=~]?\"", text) + re.findall(r"(?:by|on) \((.*?)\)", text)
        assert set(re.findall(r"\w+", " ".join(used))) <= labels, text


def test_each_alert_has_a_runbook_entry_and_a_test_in_which_it_fires():
    alerts = {rule["alert"]: rule["annotations"]["runbook"] for rule in rules() if "alert" in rule}
    entries = re.findall(r"^### (Selector\w+)$", MANUAL.read_text(), re.MULTILINE)
    assert alerts == {name: f"docs/monitoring.md#{name.lower()}" for name in entries}
    tests = yaml.safe_load((FOLDER / "alerts.test.yaml").read_text())["tests"]
    assert {c["alertname"] for test in tests for c in test["alert_rule_test"] if c["exp_alerts"]} == set(
        alerts
    )


def test_promtool_passes_the_rules_and_parses_the_queries_of_the_dashboard(program, tmp_path):
    queries = [{"record": f"query{n}", "expr": text} for n, (_, text) in enumerate(dashboard_queries())]
    (file := tmp_path / "queries.yaml").write_text(
        yaml.safe_dump({"groups": [{"name": "q", "rules": queries}]})
    )
    for arguments in (
        ["test", "rules", FOLDER / "alerts.test.yaml"],
        ["check", "config", FOLDER / "prometheus.yaml"],
        ["check", "rules", file],
    ):
        ran = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
        assert ran.returncode == 0, ran.stdout + ran.stderr
