"""Runs `selector doctor` in this process, which saves a second of imports each time."""

import json
from concurrent.futures import ThreadPoolExecutor

from click.testing import CliRunner

from streams.cli import cli


def doctor(config, *options):
    """Its findings by status. A thread keeps the command's event loop apart from other tests'."""
    words = ["doctor", "--json", "--config", *map(str, (config, *options))]
    with ThreadPoolExecutor(1) as thread:
        ran = thread.submit(CliRunner().invoke, cli, words, catch_exceptions=False).result()
    report = json.loads(ran.stdout)
    found = {status: [] for status in ("ok", "warning", "problem", "unchecked")}
    for finding in report["findings"]:
        found[finding["status"]].append(finding)
    assert (ran.exit_code, report["ok"]) == ((1, False) if found["problem"] else (0, True))
    return found
