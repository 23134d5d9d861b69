"""What `helm template` renders, and the real commands started from it. Nothing here is a cluster."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from harness.broker import free_port
from harness.builders import ROOT, document
from harness.model_server import Say
from harness.rig import Process, until
from streams.cli import cli
from streams.gateway.process import _FLUSH_S
from streams.runner.service import _CLOSE_S as RUNNER_CLOSE_S
from streams.worker.service import _CLOSE_S, _DRAIN_S

CHART = ROOT / "docker/chart"
PROCESSES = ("worker", "runner", "gateway")


@pytest.fixture
def helm(program):
    def run(*words, **values):
        text = json.dumps({"policy": {"text": "version: v0.3"}, "gateway": {"enabled": True}} | values)
        return subprocess.run([path, *words, CHART, "-f", "-"], input=text, capture_output=True, text=True)

    path = program("helm")
    return run


@pytest.fixture
def render(helm):
    def objects(**values):
        ran = helm("template", "s", **values)
        assert ran.returncode == 0, ran.stderr
        return {
            (each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(ran.stdout) if each
        }

    return objects


def pod_of(objects, process):
    return objects["Deployment", f"s-{process}"]["spec"]["template"]["spec"]


def project(folder, files):
    """As the kubelet writes a ConfigMap: each file is a link through `..data`, and only that link is swapped."""
    (version := folder / f"..{len(list(folder.glob('..*')))}").mkdir(parents=True)
    for name, text in files.items():
        (version / name).write_text(text)
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    (folder / "..data_tmp").symlink_to(version.name)
    (folder / "..data_tmp").replace(folder / "..data")


class Pod(Process):
    """The container's command and environment, with a free port and with its mounts under `root`."""

    def __init__(self, spec, root, secrets):
        (self.container,) = spec["containers"]
        self.spec, self.log, port = spec, root / f"{self.container['name']}.log", free_port()
        self.url = f"http://127.0.0.1:{port}"
        (named,) = self.container["ports"]
        mounts = tuple(mount["mountPath"] for mount in self.container["volumeMounts"])
        self.env = {"PATH": str(Path(sys.executable).parent), "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
        for source in self.container["envFrom"]:
            self.env |= secrets[source["secretRef"]["name"]]
        for each in self.container["env"]:
            value = each["value"].replace(f"0.0.0.0:{named['containerPort']}", f"127.0.0.1:{port}")
            self.env[each["name"]] = f"{root}{value}" if value.startswith(mounts) else value
        with self.log.open("wb") as log:
            command = self.container["command"] + self.container["args"]
            self.process = subprocess.Popen(command, env=self.env, stderr=log, cwd=root)

    def passes(self, probe):
        asked = self.container[probe]["httpGet"]
        assert asked["port"] == self.container["ports"][0]["name"]
        return self.get(asked["path"])[0] == 200


def test_the_rendered_commands_serve_reload_and_drain(render, rig, server, tmp_path):
    def objects_for(version):
        backend = {"base_url": server.url, "api_key_env": "MODEL_KEY"}
        policy = document(
            {name: {"backend_refs": [backend]} for name in "AB"},
            {"type": "ratings"},
            tenants=[{"name": "acme", "api_key_env": "ACME_KEY"}],
            policy_version=version,
        )
        kafka = {"broker": rig.broker, "topicPrefix": rig.prefix}
        gateway = {"enabled": True, "options": {"decision-timeout-ms": 10_000}}
        worker = {"options": {"partitions": 1}}
        text = yaml.safe_dump(policy)
        return render(kafka=kafka, policy={"text": text}, secrets=["keys"], gateway=gateway, worker=worker)

    def start(process):
        secrets = {"keys": {"MODEL_KEY": "model-key", "ACME_KEY": "acme-key", "SELECTOR_HTTP_TOKEN": "token"}}
        rig.runners.append(pod := Pod(pod_of(first, process), tmp_path, secrets))
        return pod

    def call(model):
        body = json.dumps({"model": model, "messages": [{"role": "user", "content": "Hello"}]}).encode()
        return gateway.get("/v1/chat/completions", body, {"authorization": "Bearer acme-key"})

    first, second = objects_for("first"), objects_for("second")
    project(tmp_path / "etc/selector", first["ConfigMap", "s-policy"]["data"])
    worker, gateway = start("worker"), start("gateway")
    until(lambda: worker.passes("readinessProbe"), 60)
    pods = [worker, start("runner"), gateway]
    for pod in pods:
        until(
            lambda pod=pod: all(pod.passes(f"{kind}Probe") for kind in ("startup", "liveness", "readiness"))
        )
        assert pod.get("/metrics")[0] == 401
    doctor = subprocess.Popen(["selector", "doctor", "--json"], env=gateway.env, stdout=subprocess.PIPE)
    until(lambda: call("r")[0] == 200)  # a looper, which takes all three processes
    assert {(each.body["model"], each.headers["authorization"]) for each in server.calls} == {
        ("A", "Bearer model-key"),
        ("B", "Bearer model-key"),
    }
    assert json.loads(doctor.communicate()[0]).items() >= {"ok": True, "processes": ["gateway"]}.items()

    assert [key for key in first if first[key] != second[key]] == [("ConfigMap", "s-policy")]
    project(tmp_path / "etc/selector", second["ConfigMap", "s-policy"]["data"])
    until(lambda: all("Policy second is in force" in pod.log.read_text() for pod in pods))

    server.script["A"] = Say("under way", delay_s=1)
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(call, "A")
        until(lambda: server.inflight)
        for pod in pods:
            pod.process.terminate()
        assert "under way" in answer.result()[1]
    assert [pod.process.wait(pod.spec["terminationGracePeriodSeconds"]) for pod in pods] == [0, 0, 0]


def test_lint(helm):
    scaled = {"autoscaling": {"enabled": True}}
    linted = helm("lint", "--strict", worker=scaled, runner=scaled)
    assert linted.returncode == 0, linted.stdout + linted.stderr


def test_grace_periods_outlast_the_drains_and_pods_are_confined(render):
    runner, gateway = {"grace-seconds": 90.5}, {"drain-timeout": 1_000_000}
    objects = render(runner={"options": runner}, gateway={"enabled": True, "options": gateway})
    longest_s = {"worker": _DRAIN_S + _CLOSE_S, "runner": 90.5 + RUNNER_CLOSE_S}
    longest_s["gateway"] = 5 + 1_000_000 + 5 + _FLUSH_S  # preStop, the drain, closing connections, reports
    for process in PROCESSES:
        pod, labels = pod_of(objects, process), objects["Deployment", f"s-{process}"]["spec"]["selector"]
        (container,) = pod["containers"]
        assert 5 <= pod["terminationGracePeriodSeconds"] - longest_s[process] <= 10
        assert (pod["enableServiceLinks"], container["securityContext"]["readOnlyRootFilesystem"]) == (
            False,
            True,
        )
        assert not any("subPath" in mount for mount in container["volumeMounts"])
        (cache,) = (each["value"] for each in container["env"] if each["name"] == "HF_HOME")
        assert any(
            cache.startswith(m["mountPath"]) and not m.get("readOnly") for m in container["volumeMounts"]
        )
        assert objects["PodDisruptionBudget", f"s-{process}"]["spec"]["selector"] == labels
        assert objects["Service", f"s-{process}"]["spec"]["selector"] == labels["matchLabels"]
    assert container["lifecycle"]["preStop"]["exec"]["command"] == ["sleep", "5"]


def test_options_reach_the_command_as_they_were_given(render, monkeypatch):
    shared = {
        "tls": True,
        "catalog": ["/a b.yaml", "/c.json"],
        "kafka-property": ["linger.ms=1", "client.id=x"],
    }
    objects = render(
        options=shared, worker={"options": {"tls": False, "seed": 12_000_000}}, kafka={"group": "g"}
    )
    for each in pod_of(objects, "worker")["containers"][0]["env"]:
        monkeypatch.setenv(each["name"], each["value"])
    expected = {
        "tls": False,
        "seed": 12_000_000,
        "group": "g",
        "kafka_property": ("linger.ms=1", "client.id=x"),
    }
    expected["catalogs"] = Path("/a b.yaml"), Path("/c.json")
    assert cli.commands["run"].make_context("run", []).params.items() >= expected.items()


def test_scaling_follows_each_groups_own_topic(render):
    scaled = {"autoscaling": {"enabled": True, "lagThreshold": 2_000_000}}
    keda = {"authenticationRef": {"name": "kafka"}, "metadata": {"tls": "enable"}}
    objects = render(worker=scaled, runner=scaled, keda=keda, kafka={"topicPrefix": "p", "group": "g"})
    for process, group, topic in (("worker", "g", "p.requests"), ("runner", "g.jobs", "p.jobs")):
        spec = objects["ScaledObject", f"s-{process}"]["spec"]
        assert "replicas" not in objects["Deployment", spec["scaleTargetRef"]["name"]]["spec"]
        metadata = {"bootstrapServers": "kafka:9092", "consumerGroup": group, "topic": topic, "tls": "enable"}
        metadata |= {"lagThreshold": "2000000", "offsetResetPolicy": "earliest"}
        assert spec["triggers"] == [
            {"type": "kafka", "metadata": metadata, "authenticationRef": {"name": "kafka"}}
        ]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"policy": {}}, "Give the policy"),
        ({"policy": {"text": "a", "configMap": "b"}}, "not both"),
        ({"options": {"sasl-password": "x"}}, "Put SELECTOR_SASL_PASSWORD in a Secret"),
        ({"options": {"group": "x"}}, "sets the option group itself"),
        ({"runner": {"autoscaling": {"minReplicas": 0}}}, "minReplicas"),
        ({"worker": {"replica": 3}}, "replica"),
    ],
)
def test_values_that_cannot_work_are_refused(helm, values, words):
    ran = helm("template", "s", **values)
    assert (ran.returncode, words in ran.stderr) == (1, True), ran.stderr


def test_the_commands_of_compose_parse():
    services = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]
    ours = [each for each in services.values() if "build" in each]
    assert {each["command"][0] for each in ours} == {"run", "jobs", "gateway"}
    for service in ours:
        name, *words = service["command"]
        command = cli.commands[name]
        command.make_context(name, [*words, "--config=p", "--broker=k:1"])
        known = {parameter.envvar for parameter in command.params}
        assert {key for key in service["environment"] if key.startswith("SELECTOR_")} <= known
