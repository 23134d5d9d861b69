"""The examples in the README and the manual run as written."""

import json
import re
import shlex
import subprocess
import sys

import click
import pytest

from streams.cli import cli
from tests.builders import ROOT
from tests.rig import until

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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


def test_the_python_examples(rig):
    rig.configure((ROOT / "examples/quickstart.yaml").read_text())
    worker = rig.start()
    assert (
        json.loads(run_example("README.md", rig)).items()
        >= json.loads(blocks("README.md", "json")[0]).items()
    )
    assert run_example("docs/integrations.md", rig) == run_example("docs/architecture.md", rig) == "small\n"
    until(lambda: worker.status()["reports"] == {"applied": 2})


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
            rf"^#+ {anchor.replace('-', '.')}$", target.read_text(), re.IGNORECASE | re.MULTILINE
        )
