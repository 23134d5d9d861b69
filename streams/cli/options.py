"""Options that several commands share. Each is also an environment variable, `SELECTOR_…`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])
FILE = click.Path(dir_okay=False, path_type=Path)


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


config_file = option("--config", type=FILE, required=True, help="The routing policy, a YAML file.")
seed = option("--seed", type=int, default=0, help="Seeds every random choice.")
broker = option(
    "--broker", type=brokers, required=True, metavar="HOST:PORT", help="Kafka; commas part several."
)
topic_prefix = option(
    "--topic-prefix", type=topic_name, default="selector", metavar="NAME", help="Begins every topic's name."
)
http = option(
    "--http",
    type=address,
    default="127.0.0.1:0",
    metavar="HOST:PORT",
    help="Where to serve HTTP. Port 0 takes a free one.",
)
