"""Follows a page of `docs/guides/` as its reader would, in an empty folder.

Every fenced block of a guide is a step, so none can go stale unseen.

- A `console` block holds commands, each after `$ `, and what they print. In the output, `…` stands for any text within a
  line, and a line of only `…` for any lines. A command must exit with 0, unless the next is `echo $?`.
- A `diff` block changes the file that was last named in the paragraph before it.
- Any other block is a file. The paragraph before it ends with "as `NAME`:".

`selector run` and `selector gateway` stay up until the next of their kind, as in a terminal of their own.
"""

import os
import re
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple
from urllib.error import URLError
from urllib.request import urlopen

import yaml

from harness.broker import free_port
from harness.rig import SELECTOR, until

BROKER, GATEWAY, NOBODY = "127.0.0.1:9092", "127.0.0.1:4000", "127.0.0.1:4999"
_BLOCK = re.compile(r"((?:^.+\n)*)\n^```(\w*)\n((?s:.*?))^```$", re.MULTILINE)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
_SERVER = re.compile(r"(?:\w+=\S+\s+)*selector (run|gateway) ")
_MAKES_CALLS = re.compile(r"selector (?:run|gateway|batch|doctor) .*--config (\S+)")


class File(NamedTuple):
    name: str
    text: str


class Change(NamedTuple):
    name: str
    before: str
    after: str


class Command(NamedTuple):
    line: str
    shown: str
    exit_status: int = 0


def steps_of(page):
    steps, blocks = [], _BLOCK.findall(page)
    assert 2 * len(blocks) == page.count("```"), "a block is indented, or lacks a blank line before it"
    for paragraph, language, text in blocks:
        if language == "console":
            assert text.startswith("$ "), f"output with no command: {text}"
            for line, shown in _COMMAND.findall(text):
                if line == "echo $?":
                    steps[-1] = steps[-1]._replace(exit_status=int(shown))
                else:
                    steps.append(Command(line, shown))
        elif language == "diff":
            name = re.findall(r"`([\w-]+\.\w+)`", paragraph)[-1]
            lines = text.splitlines(keepends=True)
            steps.append(Change(name, *("".join(it[1:] for it in lines if it[0] != sign) for sign in "+-")))
        else:
            named = re.search(r"as\s`([\w.-]+)`:\n$", paragraph)
            assert named, f"nothing would check this block: {text}"
            steps.append(File(named[1], text))
    return steps


def matches(shown, printed):
    """Blanks at the end of a line, and blank lines at the end, cannot be seen in a page and do not count.

    Nor do those before a line's first number, since `uniq -c` pads its counts differently on macOS.
    """

    def lines(text):
        return [re.sub(r"^ +(?=\d)", "", line.rstrip()) for line in text.rstrip().splitlines()]

    pattern = "".join(
        r"(?:.*\n)*" if line == "…" else ".+".join(map(re.escape, line.split("…"))) + "\n"
        for line in lines(shown)
    )
    return bool(re.fullmatch(pattern, "".join(f"{line}\n" for line in lines(printed))))


class Reader(ExitStack):
    """Use it in a `with`. Every URL of a page leads to `model_url`, but for `GATEWAY`, and `NOBODY`, which refuses."""

    def __init__(self, folder, model_url, rig=None):
        super().__init__()
        self.folder, self._model_url, self._rig = folder, model_url, rig
        closed = self.enter_context(socket.socket())
        closed.bind(("127.0.0.1", 0))
        self._addresses = {
            GATEWAY: f"127.0.0.1:{free_port()}",
            NOBODY: f"127.0.0.1:{closed.getsockname()[1]}",
        }
        # The developer's own keys, proxies and `SELECTOR_…` variables stay out.
        self._environment = {
            name: os.environ[name] for name in ("HOME", "PYTHONPATH", "TMPDIR") if name in os.environ
        } | {"PATH": f"{Path(SELECTOR).parent}{os.pathsep}{os.environ['PATH']}", "PYTHONUTF8": "1"}
        self._environment["SELECTOR_DECISION_TIMEOUT_MS"] = (
            "30000"  # so that a busy machine changes no output
        )
        self._exports, self._servers = [], {}

    def follow(self, page):
        for step in steps_of(page):
            if done := self.take(step):
                assert done.exit_status == step.exit_status and matches(
                    self._local(step.shown), done.shown
                ), (
                    f"$ {step.line}\nThe page shows:\n{step.shown}\nIt exited with {done.exit_status}:\n{done.shown}"
                )

    def take(self, step):
        """Gives a command back with what it really printed."""
        match step:
            case File(name, text):
                (self.folder / name).write_text(self._local(text))
            case Change(name, before, after):
                text, before = (self.folder / name).read_text(), self._local(before)
                assert text.count(before) == 1, f"{name} does not have this once:\n{before}"
                (self.folder / name).write_text(text.replace(before, self._local(after)))
            case Command(line) if line.startswith("export "):
                self._exports.append(line)
            case Command(line) if server := _SERVER.match(line):
                self._start(server[1], line)
                return Command(line, "")
            case Command(line):
                with self._shell(line, stdout=subprocess.PIPE) as process:
                    try:
                        printed = process.communicate(timeout=90)[0]
                    finally:
                        process.kill()
                return Command(line, printed, process.returncode)
        return None

    def _local(self, text):
        def address(url):
            if url[1] in self._addresses:
                return f"http://{self._addresses[url[1]]}"
            # A pool needs a host name.
            return self._model_url.replace("127.0.0.1", "localhost") if ".svc." in url[1] else self._model_url

        if BROKER in text:
            text = text.replace(f"--broker {BROKER}", " ".join(self._rig.flags))
            text = text.replace(BROKER, self._rig.broker).replace('"selector.', f'"{self._rig.prefix}.')
        text = re.sub(r'endpoint: "[^"]+"', f'endpoint: "{self._model_url.removeprefix("http://")}"', text)
        return re.sub(r"https?://([\w.:-]+)", address, text)

    def _shell(self, line, stdout):
        if calling := _MAKES_CALLS.search(line):
            for model in yaml.safe_load((self.folder / calling[1]).read_text())["providers"]["models"]:
                for backend in model.get("backend_refs", ()):
                    assert backend.keys() & {"base_url", "endpoint"}, (
                        f"this could reach a provider: {backend}"
                    )
        return subprocess.Popen(
            ["bash", "-o", "pipefail", "-c", self._local("\n".join([*self._exports, line]))],
            cwd=self.folder,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )

    def _start(self, kind, line):
        if earlier := self._servers.get(kind):
            earlier.terminate()
            earlier.wait(30)
        address = self._addresses[GATEWAY] if kind == "gateway" else f"127.0.0.1:{free_port()}"
        log = self.folder / f"{kind}.log"
        with log.open("w") as output:
            process = self._servers[kind] = self._shell(f"exec env {line} --http {address}", output)
        self.callback(process.wait)
        self.callback(process.kill)

        def is_ready():
            assert process.poll() is None, log.read_text()
            try:
                with urlopen(f"http://{address}/ready", timeout=10) as reply:
                    # A gateway also serves before it has heard from a worker, and then decides by itself.
                    return kind == "run" or BROKER not in line or b"worker" in reply.read()
            except (URLError, ConnectionError):
                return False

        until(is_ready, 60)
