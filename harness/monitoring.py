"""The shipped rules and dashboard, and ways to read and disturb what they watch."""

import json

import yaml
from prometheus_client.parser import text_string_to_metric_families

from harness.builders import ROOT

FOLDER = ROOT / "docker/monitoring"
# A prelude for a worker. While its folder has a file named `stuck` it fetches nothing, and stays in its group.
CAN_GET_STUCK = """
import asyncio, os, streams.worker.transport as transport
fetch = transport.Consumer._fetch
async def fetch_unless_stuck(self, backlog):
    while os.path.exists("stuck"):
        open("is-stuck", "w").close()
        await asyncio.sleep(0.05)
    await fetch(self, backlog)
transport.Consumer._fetch = fetch_unless_stuck
"""


def rules():
    return yaml.safe_load((FOLDER / "alerts.yaml").read_text())["groups"][0]["rules"]


def dashboard_queries(rate_interval="1m"):
    """Each panel's title and query, with the variables filled in as Grafana does for `All`."""
    return [
        (
            panel["title"],
            target["expr"].replace("$namespace", ".*").replace("$__rate_interval", rate_interval),
        )
        for panel in json.loads((FOLDER / "dashboard.json").read_text())["panels"]
        for target in panel.get("targets", ())
    ]


def total(text, name, **labels):
    """The sum of the series that have these labels, or None if there is none."""
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    values = [each.value for each in samples if each.name == name and labels.items() <= each.labels.items()]
    return sum(values) if values else None
