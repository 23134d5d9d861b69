"""Options that several commands share. Each is also an environment variable, `SELECTOR_…`."""

import math
import re
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])
SEED = click.IntRange(0, 2**63 - 1)
FILE = click.Path(dir_okay=False, path_type=Path)


class Number(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail("should be a number", param, ctx)
        return number


def option(flag: str, *names: str, **settings: Any) -> Callable[[Command], Command]:
    variable = "SELECTOR_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(flag, *names, envvar=variable, show_envvar=True, **settings)


def address(text: str) -> tuple[str, int]:
    host, _, port = text.strip().rpartition(":")
    if not port.isdecimal() or int(port) > 65535 or "/" in host:
        raise click.BadParameter("should be HOST:PORT, such as 127.0.0.1:9092")
    return host.strip("[]") or "127.0.0.1", int(port)


def brokers(text: str) -> str:
    for each in text.split(","):
        address(each)
    return text.replace(" ", "")


def topic_name(text: str) -> str:
    if not (text.isascii() and 0 < len(text) <= 200 and all(c.isalnum() or c in "._-" for c in text)):
        raise click.BadParameter("may hold only letters, digits, dots, underscores and hyphens")
    return text


def moment(text: str) -> float:
    """Epoch seconds, from those, RFC 3339, or an age such as 15m."""
    if age := re.fullmatch(r"-?(\d+(?:\.\d+)?)([smhd])", text):
        return time.time() - float(age[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86_400}[age[2]]
    if re.fullmatch(r"\d{1,10}(\.\d+)?", text):
        return float(text)
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        raise click.BadParameter(
            "should be an age such as 15m, a time such as 2026-01-15T09:00:00Z, or epoch seconds"
        ) from None


since = click.option(
    "--since",
    type=moment,
    metavar="TIME",
    help="Use only events from this time on: an age such as 15m, an RFC 3339 time, or epoch seconds.  [default: the beginning]",
)
until = click.option(
    "--until",
    type=moment,
    metavar="TIME",
    help="Use only events before this time, which is written like --since.  [default: now]",
)
config_file = option("--config", type=FILE, required=True, help="The routing policy, a YAML file.")
catalogs = option(
    "--catalog",
    "catalogs",
    type=FILE,
    multiple=True,
    help="A file that fills in the prices, limits and capabilities of models: LiteLLM's price list, or "
    "vLLM Semantic Router's catalog.yaml.",
)
seed = option(
    "--seed",
    type=SEED,
    default=0,
    metavar="N",
    help="Seeds every random choice, so that the same events give the same decisions.",
)
topic_prefix = option(
    "--topic-prefix",
    type=topic_name,
    default="selector",
    metavar="NAME",
    help="The first part of every topic's name, as in PREFIX.requests.",
)
http = option(
    "--http",
    type=address,
    default="127.0.0.1:0",
    metavar="HOST:PORT",
    help="Where to serve the live page, the health probes and the metrics. Port 0 takes a free port.",
)
group = option(
    "--group",
    type=topic_name,
    metavar="NAME",
    help="The Kafka consumer group of the workers.  [default: the topic prefix]",
)
log_format = option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    default="text",
    help="Write the log as lines of text, or as one JSON object a line.",
)
session_timeout = option(
    "--session-timeout",
    "session_timeout_s",
    type=Number(3, 300),
    default=8.0,
    metavar="SECONDS",
    help="How long Kafka waits for a silent process before it gives that process's partitions to another.",
)
max_jobs = option(
    "--max-jobs",
    type=click.IntRange(1, 10_000),
    default=256,
    help="The most loopers and calls made for you that one job runner works on at once.",
)
grace = option(
    "--grace-seconds",
    "grace_s",
    type=Number(0, 3600),
    default=3.0,
    help="How long a job runner lets its open calls finish after it is told to stop.",
)
