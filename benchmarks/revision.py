"""This checkout beside an earlier revision, in turns, so that a slow minute falls on both.

The revision runs its own benchmark code, in an environment of its own under `.cache/`.
"""

import json
import subprocess
import sys

from benchmarks.workload import ratio, spread
from harness.builders import ROOT

# The least of 20 short stretches, since the noise of a shared machine only ever adds time.
_CORE = (
    "from benchmarks import core, workload as w; plain = getattr(w, 'plain', w.config);"
    "costs = core.costs_us(plain(algorithm={}), 1000);"
    "print([min(each) for each in zip(*(next(costs) for _ in range(20)))])"
)
_KAFKA = "from benchmarks import kafka; print(list(kafka.worker_rate({!r})))"


def _checkout(revision):
    """Its folder and its Python. Faust finds the transport by an entry point, so the revision must be installed."""
    folder = ROOT / ".cache" / f"revision-{revision}"
    python, pip = folder / ".venv/bin/python", [folder / ".venv/bin/pip", "install", "--quiet"]
    if not (folder / ".venv/bin/selector").exists():
        folder.mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output(["git", "archive", revision], cwd=ROOT)
        subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
        subprocess.run([sys.executable, "-m", "venv", ".venv"], cwd=folder, check=True)
        subprocess.run([*pip, "-c", "constraints.txt", "-e", ".", "psutil", "pytest"], cwd=folder, check=True)
    return folder, python


def against(revision, broker, runs):
    sides = [(ROOT, sys.executable), _checkout(revision)]
    for code, titles in (
        (_CORE.format(None), ("multi_factor decision, us", "multi_factor completion, us")),
        (_CORE.format({"type": "adaptive"}), ("adaptive decision, us", "adaptive completion, us")),
        (_KAFKA.format(broker), ("Decisions/s through Kafka", "Worker memory, MB")),
    ):
        results = [
            [
                json.loads(subprocess.check_output([python, "-c", code], cwd=folder))
                for folder, python in sides
            ]
            for _ in range(runs)
        ]
        for n, title in enumerate(titles):
            ours, theirs = ([pair[side][n] for pair in results] for side in (0, 1))
            print(f"{title}: {spread(ours, 1)}; {revision} {spread(theirs, 1)}; {ratio(ours, theirs)}")
