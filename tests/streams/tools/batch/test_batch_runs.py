"""`selector batch` as a process, on its embedded broker and on Kafka."""

import json
import os
import signal
import subprocess
import time
from collections import Counter
from contextlib import contextmanager

import psutil
import pytest
import yaml

from harness.model_server import Say, model_server
from harness.rig import SELECTOR, Rig, selector, until
from streams.tools.batch.answers import new_id, of_result
from streams.tools.batch.lines import read_lines
from tests.batches import echo, line, policy, prompt_of, read, texts, write

NAMES = [f"n{n}" for n in range(24)]


class Files:
    def __init__(self, folder):
        self.source, self.output, self.state = (
            folder / n for n in ("in.jsonl", "out.jsonl", "out.jsonl.state")
        )
        self.config, self.log = folder / "own.yaml", folder / "batch.log"
        self.command = ["batch", self.source, "-o", self.output]

    def embedded(self, config):
        self.config.write_text(yaml.safe_dump(config))
        return ["--config", self.config]

    def run(self, *options):
        return selector(*self.command, *options)

    @contextmanager
    def running(self, *options):
        with self.log.open("w") as log:
            process = subprocess.Popen([SELECTOR, *map(str, [*self.command, *options])], stderr=log)
        try:
            yield process
        finally:
            process.kill()
            process.wait()


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


def asked(server):
    return Counter(prompt_of(call.body) for call in server.calls)


def slowly(seconds):
    return lambda body: Say(prompt_of(body), delay_s=seconds)


def test_every_kind_of_line_and_then_a_retry(files, server):
    config = policy(server.base_url)
    claude = {"name": "C", "api_format": "anthropic", "backend_refs": [{"base_url": f"{server.base_url}/v1"}]}
    config["providers"]["models"].append(claude)
    server.script["A"] = lambda body: 400 if body.get("seed") else "fine"
    others = {"responses": {"model": "A", "input": "hi"}, "embeddings": {"model": "A", "input": ["hi"]}}
    lines = [
        line("chat", stream=True),
        *({"custom_id": name, "url": f"/v1/{name}", "body": body} for name, body in others.items()),
        line("messages", url="/v1/messages", model="C", max_tokens=9),
        line("refused", seed=1),
        line("unknown", model="B"),
        "{cut",
    ]
    write(files.source, lines)
    ran = files.run(*files.embedded(config))
    assert ran.returncode == 3, ran.stderr
    assert "4 of 7 lines answered" in ran.stderr
    assert "Spent 0.000040 USD + unknown for 1 line." in ran.stderr
    assert "1 unknown_model: Line 6 (custom_id 'unknown'): " in ran.stderr
    by_id = {each["custom_id"]: each for each in read(files.output)}
    assert by_id["chat"]["response"] == {
        "status_code": 200,
        "request_id": by_id["chat"]["id"],
        "body": Say("fine").body(),
    }
    assert (by_id["chat"]["error"], by_id["chat"]["selector"]["model"]) == (None, "A")
    assert [by_id[name]["response"]["body"]["object"] for name in others] == ["response", "list"]
    assert by_id["messages"]["response"]["body"]["content"][0]["text"] == "C answers"
    assert by_id["refused"]["response"]["status_code"] == 400
    assert by_id["refused"]["response"]["body"] == {"error": {"message": "scripted fault"}}
    assert (by_id["unknown"]["response"], by_id["unknown"]["error"]["code"]) == (None, "unknown_model")
    assert by_id[None]["error"]["line"] == 7

    config["providers"]["models"].append(config["providers"]["models"][0] | {"name": "B"})
    write(files.source, [*lines[:-1], line("mended")])
    server.calls.clear()
    assert files.run(*files.embedded(config)).returncode == 3
    assert asked(server) == {"unknown": 1, "mended": 1}
    assert [each["custom_id"] for each in read(files.output) if each["error"]] == ["refused"]
    assert len(read(files.output)) == 7


def test_an_interrupt_waits_for_the_calls_under_way_and_a_kill_leaves_no_runner(files, server):
    write(files.source, map(line, NAMES))
    options, server.script["A"] = files.embedded(policy(server.base_url, max_inflight=4)), slowly(1)
    with files.running(*options) as process:
        until(lambda: len(server.calls) > 4, 60)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert "A second Ctrl-C leaves at once" in files.log.read_text()
    assert texts(files.output).keys() == asked(server).keys() < set(NAMES)

    finished, server.script["A"] = asked(server), "hang"
    for signals in ([signal.SIGTERM, signal.SIGINT], [signal.SIGKILL]):
        with files.running(*options) as process:
            until(lambda: server.inflight, 60)
            (runner,) = psutil.Process(process.pid).children()
            for number in signals:
                process.send_signal(number)
                time.sleep(0.3)
            assert process.wait(15) in (143, -9)
        until(lambda: not server.inflight)
        until(lambda runner=runner: not runner.is_running() or runner.status() == psutil.STATUS_ZOMBIE)

    server.script["A"] = echo
    assert files.run(*options).returncode == 0
    assert texts(files.output) == dict(zip(NAMES, NAMES, strict=True))
    assert {name: asked(server)[name] for name in finished} == finished


def test_large_prompts_and_answers_pass_through_the_embedded_broker(files, server):
    """Each is several times what the broker holds."""
    small, large = [f"s{n}" for n in range(10)], [f"a{n}" for n in range(80)]
    write(files.source, [*map(line, small + large), *(line(f"p{n}", "p" * 700_000) for n in range(60))])
    server.script["A"] = lambda body: Say("a" * 800_000, delay_s=0.3) if prompt_of(body)[0] == "a" else "fine"
    ran = files.run(*files.embedded(policy(server.base_url)))
    assert ran.returncode == 0, ran.stderr
    assert Counter(map(len, texts(files.output).values())) == {4: 70, 800_000: 80}
    assert len(server.calls) == 150


def test_a_run_that_goes_on_waits_for_the_rate_limit(files, server):
    first, _ = read_lines(write(files.source, [line("a"), line("b")]))
    result = {"request_id": new_id(first.digest), "status": "ok", "reason": "completed", "message": ""}
    reply = {"choices": [{"finish_reason": "length"}]}
    write(files.output, [of_result(result | {"response": reply}, "a", 1)])
    options = files.embedded(policy(server.base_url, rpm=1))
    with files.running(*options) as process:
        until(lambda: "no longer count against rpm" in files.log.read_text(), 60)
        process.send_signal(signal.SIGINT)
        assert (process.wait(15), len(server.calls)) == (130, 0)
    os.utime(files.output, (time.time() - 60,) * 2)
    ran = files.run(*options)
    assert (ran.returncode, "Waiting" in ran.stderr, asked(server)) == (0, False, {"b": 1})
    assert "A limit of tokens cut off 1 answer." in ran.stderr


def test_the_input_is_never_the_output(files):
    before = write(files.source, [line("a")]).read_bytes()
    files.output.symlink_to(files.source)
    ran = files.run(*files.embedded(policy()))
    assert (ran.returncode, "would overwrite" in ran.stderr, files.source.read_bytes()) == (2, True, before)


@pytest.fixture(scope="module")
def platform(broker, tmp_path_factory):
    with model_server() as server, Rig(broker, tmp_path_factory.mktemp("platform")) as rig:
        rig.configure(policy(server.base_url))
        rig.start()
        yield rig, server


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_on_kafka_no_line_is_sent_twice(files, platform, number):
    rig, server = platform
    server.calls.clear()
    write(files.source, map(line, NAMES))
    server.script["A"] = slowly(1)
    with files.running(*rig.flags, "--window", 8) as process:
        until(lambda: len(server.calls) > 8, 60)
        process.send_signal(number)
        process.wait(15)
    until(lambda: not server.inflight)
    assert len(read(files.output)) < len(server.calls) < len(NAMES)

    ran = files.run(*files.embedded(policy(server.base_url)))
    assert (ran.returncode, f"--broker {rig.broker} --topic-prefix {rig.prefix}" in ran.stderr) == (2, True)

    # As a kill would leave it: one line was noted and never sent, and no decision had been read.
    state = json.loads(files.state.read_text())
    (last,) = (each for each in read_lines(files.source) if each.custom_id == NAMES[-1])
    unsent_id = new_id(last.digest)
    state["sent"][unsent_id] = {
        "custom_id": last.custom_id,
        "line": last.number,
        "partition": 1,
        "expires_s": 0,
    }
    for each in state["sent"].values():
        each["is_accepted"] = False
    state["offsets"]["decisions"] = {}
    files.state.write_text(json.dumps(state))

    server.script["A"] = echo
    ran = files.run(*rig.flags)
    assert ran.returncode == 0, ran.stderr
    assert texts(files.output) == dict(zip(NAMES, NAMES, strict=True))
    assert asked(server) == dict.fromkeys(NAMES, 1)
    assert not files.state.exists()
    # The worker would hide a repeat, since it still remembers the ids.
    requests = rig.records("requests", 1)
    sent = Counter(record.key() for record in requests)
    assert [record.partition() for record in requests if record.key() == unsent_id.encode()] == [1]
    assert {sent[each["id"].encode()] for each in read(files.output)} == {1}


def test_without_a_runner_no_line_fails(files, rig, real_kafka):
    rig.configure(policy())
    rig.start("--no-jobs")
    write(files.source, map(line, NAMES))
    ran = files.run(*rig.flags, "--deadline", "1s")
    assert (ran.returncode, "No job runner is up" in ran.stderr) == (1, True)
    assert "0 failed, 24 left" in ran.stderr
