"""The probes and metrics of a worker, its runner and a gateway, which these tests share."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from harness.builders import document
from harness.model_server import model_server
from harness.rig import Process, Rig, until
from streams.cli import cli
from streams.cli.jobs import child_command, jobs

TOKEN = {"Authorization": "Bearer sesame"}


def total(text, name, **labels):
    """The sum of the series that have these labels, or None if there is none."""
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    values = [each.value for each in samples if each.name == name and labels.items() <= each.labels.items()]
    return sum(values) if values else None


@pytest.fixture(scope="module")
def served(broker, tmp_path_factory):
    with model_server() as server, Rig(broker, tmp_path_factory.mktemp("monitoring")) as rig:
        backend = {"name": "only", "base_url": f"{server.base_url}/v1"}
        models = {
            "a": {"price": 2, "backend_refs": [backend]},
            "slow": {"price": 2, "backend_refs": [backend | {"rpm": 1}]},
        }
        tenants = [{"name": "acme", "budget": {"amount": 10, "period": "month"}}]
        config = document(models, tenants=tenants)
        config["routing"]["decisions"] = [{"name": f"to-{n}", "modelRefs": [{"model": n}]} for n in models]
        rig.configure(config)
        rig.create(jobs=4, results=4)
        (token := rig.folder / "token").write_text("sesame\n")
        arguments = ["jobs", "--config", rig.config, *rig.flags, "--http-token-file", token]
        with Process(rig.folder, "runner", arguments) as runner:
            worker = rig.start("--no-jobs")
            until(runner.is_ready, 60)
            yield SimpleNamespace(rig=rig, worker=worker, runner=runner)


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
