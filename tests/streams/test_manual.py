"""The examples in the README and the manual run as written."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import click
import pytest
import yaml
from click.testing import CliRunner

from harness.builders import ROOT
from harness.rig import until
from selector import Completion, Engine, Request, load_policy, parse_event
from streams.cli import cli

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run_example(page, rig):
    code = blocks(page, "python")[0].replace(
        '"127.0.0.1:9092")', f'"{rig.broker}", topic_prefix="{rig.prefix}")'
    )
    code = code.replace("127.0.0.1:9092", rig.broker).replace('"selector.', f'"{rig.prefix}.')
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True, cwd=ROOT, timeout=90
    ).stdout


def test_the_readme_shows_the_policy_that_its_command_loads():
    assert blocks("README.md", "yaml") == [(ROOT / "examples/quickstart.yaml").read_text()]


def test_the_python_examples(rig):
    rig.configure(blocks("README.md", "yaml")[0])
    worker = rig.start()
    assert (
        json.loads(run_example("README.md", rig)).items()
        >= json.loads(blocks("README.md", "json")[0]).items()
    )
    assert run_example("docs/integrations.md", rig) == run_example("docs/architecture.md", rig) == "small\n"
    until(lambda: worker.status()["reports"] == {"applied": 2})


def test_the_request_that_the_concepts_page_follows():
    request, decision, completion = map(json.loads, blocks("docs/concepts.md", "json"))
    engine = Engine(load_policy((ROOT / "examples/quickstart.yaml").read_text()))
    assert engine.route(Request(**request), now=1000.0).items() >= decision.items()

    def small(now):
        return engine.route(Request(request_id="look", preview=True), now=now)["candidates"]["small"]

    assert small(1001.0)["inflight"] == 1
    engine.observe(Completion(**completion), now=1002.0)
    assert small(1003.0).items() >= {"inflight": 0, "ttft_ms": 310}.items()


@pytest.mark.parametrize("page", ["docs/configuration.md", "docs/algorithms.md", "docs/guards.md"])
def test_the_first_example_of_a_page_gives_the_decision_that_it_shows(page):
    request, shown = map(json.loads, blocks(page, "json")[:2])
    policy = load_policy(blocks(page, "yaml")[0])
    assert not policy.warnings
    decision = Engine(policy).route(Request(**request), now=1000.0)
    assert {field: decision.get(field) for field in shown} == shown


def test_the_free_plan_and_the_recipe_of_writing_a_policy():
    policy, recipe = blocks("docs/configuration.md", "yaml")
    request = json.loads(blocks("docs/configuration.md", "json")[0])
    for change, route in ({"metadata": {"plan": "free"}}, "general"), ({"model": "thrifty"}, "economy"):
        decision = Engine(load_policy(policy + recipe)).route(Request(**request | change), now=1000.0)
        assert (decision["route"], decision["model"]) == (route, "small")


def test_what_a_decision_lists_under_a_policy_with_many_routes():
    names = [f"topic-{number}" for number in range(1000)]
    routing = {
        "signals": {"keywords": [{"name": name, "keywords": [name]} for name in names]},
        "decisions": [
            {"name": name, "rules": {"type": "keyword", "name": name}, "modelRefs": [{"model": "a"}]}
            for name in names
        ],
    }
    engine = Engine(load_policy(json.dumps({"providers": {"models": [{"name": "a"}]}, "routing": routing})))
    decision = engine.route(Request(request_id="r1", prompt="About topic-7"), now=1000.0)
    assert decision.items() >= json.loads(blocks("docs/configuration.md", "json")[2]).items()


def test_the_fallback_that_sending_events_follows():
    request, shown, reports = blocks("docs/events.md", "json")[:3]
    engine = Engine(load_policy((ROOT / "examples/quickstart.yaml").read_text()))
    assert engine.route(Request(**json.loads(request)), now=1000.0).items() >= json.loads(shown).items()
    for line in reports.splitlines():
        engine.observe(parse_event(line.encode()), now=1001.0)
    seen = engine.route(Request(request_id="look", preview=True), now=1002.0)["candidates"]
    assert seen["small"]["inflight"] == 0
    assert seen["large"].items() >= {"inflight": 0, "ttft_ms": 420}.items()


def test_the_policy_of_learned_signals_routes_by_a_supplied_score():
    engine = Engine(load_policy(blocks("docs/signals.md", "yaml")[0]))
    for score, model in (0.46, "small"), (0.44, "large"):
        request = Request(request_id=model, signals={"embedding": {"billing": score}})
        assert engine.route(request, now=1000.0)["model"] == model


def test_the_examples_of_prefix_caches(capsys):
    for block in blocks("docs/caches.md", "python"):
        exec(block, {})
    assert capsys.readouterr().out == "True prefix_cache\n"


def test_the_example_of_a_scenario(tmp_path):
    shutil.copy(ROOT / "examples/quickstart.yaml", tmp_path)
    (scenario := tmp_path / "scenario.yaml").write_text(blocks("docs/load-testing.md", "yaml")[0])
    arguments = ["simulate", str(scenario), "--no-baselines", "--json", "-o", str(tmp_path / "report.html")]
    ran = CliRunner().invoke(cli, arguments, catch_exceptions=False)
    assert ran.exit_code == 0, ran.output
    (summary,) = json.loads(ran.stdout)
    assert summary["router"] == "quickstart"
    assert 0 < summary["miss_rate"] < 1


def test_the_examples_of_a_call_made_for_you_and_of_a_job(rig, server, monkeypatch):
    monkeypatch.setenv("MODEL_URL", f"{server.base_url}/v1")
    monkeypatch.setenv("GATEWAY_URL", server.url)
    server.script["gpt-4o-mini"] = server.script["gpt-4o"] = "Paris"
    # A worker and its runner are slow to start, so one pair serves the routes of both pages.
    policy, loopers = (
        yaml.safe_load((ROOT / f"examples/{name}.yaml").read_text()) for name in ("gateway", "loopers")
    )
    policy["routing"]["decisions"] += [r for r in loopers["routing"]["decisions"] if r["name"] == "panel"]
    rig.configure(policy | {"global": loopers["global"]})
    rig.start()

    assert run_example("docs/execute.md", rig) == "Paris\n"
    (call,) = server.calls
    assert call.body["seed"] == 7
    assert call.body["messages"] == [{"role": "user", "content": "What is the capital of France?"}]
    assert run_example("docs/jobs.md", rig) == "ok 3\n"


@pytest.mark.parametrize("page", ["docs/selectors.md", "docs/loopers.md", "docs/pools.md"])
def test_the_opening_policy_of_a_topic_page_loads(page):
    assert not load_policy(blocks(page, "yaml")[0]).warnings


def test_the_policy_of_the_jobs_page_loads():
    assert not load_policy((ROOT / "examples/loopers.yaml").read_text()).warnings


def test_the_other_settings_of_loopers_fit_the_opening_policy():
    policy, fusion, workflow, endpoint = map(yaml.safe_load, blocks("docs/loopers.md", "yaml"))
    endpoint["global"]["integrations"]["looper"]["headers"]["Authorization"] = "Bearer key"
    for algorithm in (fusion, workflow):
        policy["routing"]["decisions"][0] |= algorithm
        assert not load_policy(yaml.safe_dump(policy | endpoint)).warnings


def test_the_contributors_algorithm_passes_its_own_test(tmp_path):
    module, test = blocks("CONTRIBUTING.md", "python")
    shutil.copytree(ROOT / "selector", tmp_path / "selector")
    (tmp_path / "selector/algorithms/shortest_queue.py").write_text(module)
    with (tmp_path / "selector/algorithms/__init__.py").open("a") as registry:
        registry.write(
            'from .shortest_queue import ShortestQueue\nALGORITHMS["shortest_queue"] = ShortestQueue\n'
        )
    command = [sys.executable, "-c", f"{test}\ntest_the_second_request_avoids_the_first()"]
    ran = subprocess.run(command, cwd=tmp_path, env={"PYTHONPATH": str(ROOT)}, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    for line in (
        line for block in blocks(page, "sh") for line in block.splitlines() if line.startswith("selector ")
    ):
        command, words = cli, shlex.split(line, comments=True)[1:]
        while isinstance(command, click.Group):
            command = command.commands[words.pop(0)]
        command.make_context(line, words)
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or re.search(
            rf"^#+ `?{anchor.replace('-', '.')}`?$", target.read_text(), re.IGNORECASE | re.MULTILINE
        )


@pytest.mark.parametrize("page", ["docs/limits.md", "docs/gateway.md", "docs/guards.md"])
def test_a_whole_policy_in_the_manual_loads(page):
    assert not load_policy(blocks(page, "yaml")[0]).warnings
