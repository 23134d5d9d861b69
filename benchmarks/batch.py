"""The peak memory of `selector batch`, for a file and for one ten times as long."""

import json
import subprocess
import time
from collections import deque
from contextlib import suppress

import psutil

from benchmarks.kafka import fresh_rig
from benchmarks.workload import spread, times, verdict
from harness.builders import document
from harness.model_server import Say, model_server
from harness.rig import SELECTOR

LINES = 5000
_LIMIT_S = 900


def _run(broker, lines, is_embedded):
    """The peaks of the command's process and of its runner, if it has one, in MB, and its lines a second."""
    with model_server() as server, fresh_rig(broker) as rig:
        server.calls, server.script["A"] = deque(maxlen=1), Say("word " * 200)
        rig.configure(document({"A": {"price": 1, "backend_refs": [{"base_url": f"{server.base_url}/v1"}]}}))
        source, output = rig.folder / "in.jsonl", rig.folder / "out.jsonl"
        with source.open("w") as file:
            for n in range(lines):
                body = {"model": "auto", "messages": [{"role": "user", "content": f"{n} " + "word " * 200}]}
                print(
                    json.dumps({"custom_id": f"n{n}", "url": "/v1/chat/completions", "body": body}), file=file
                )
        if not is_embedded:
            rig.start()
        options = ["--config", rig.config] if is_embedded else rig.flags
        started_s, peaks = time.monotonic(), [0, 0]
        process = psutil.Popen([SELECTOR, "batch", source, "-o", output, *options], stderr=subprocess.DEVNULL)
        try:
            while process.poll() is None and time.monotonic() < started_s + _LIMIT_S:
                with suppress(psutil.Error):
                    for index, each in enumerate([process, *process.children()[:1]]):
                        peaks[index] = max(peaks[index], each.memory_info().rss / 1e6)
                time.sleep(0.05)
        finally:
            with suppress(psutil.Error):
                process.kill()
        with output.open() as file:
            answered = {row["custom_id"] for row in map(json.loads, file) if not row["error"]}
        assert len(answered) == lines, f"{len(answered)} of {lines} lines were answered"
        return *peaks, lines / (time.monotonic() - started_s)


def batch(broker, runs):
    for name, is_embedded in (("Kafka", False), ("the embedded broker", True)):
        totals = []
        for lines in (LINES, 10 * LINES):
            own, runner, rates = zip(*(_run(broker, lines, is_embedded) for _ in range(runs)), strict=True)
            beside = f", its runner {spread(runner, 0)} MB" if is_embedded else ""
            print(
                f"{lines:,} lines on {name}: {spread(own, 0)} MB{beside}, {spread(rates, 0)} lines/s",
                flush=True,
            )
            totals.append([sum(pair) for pair in zip(own, runner, strict=True)])
        verdict(f"memory for ten times the lines on {name}", times(totals[1], totals[0]), at_most=1.1)
