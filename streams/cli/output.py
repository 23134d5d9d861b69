"""Tables and files for results. Users' names are always shown as text, never read as markup."""

import gzip
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import click

from streams.errors import BadInput


def printable(value: object) -> str:
    """Control characters could move the cursor or forge a line."""
    text = str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    console = Console(highlight=False, width=table_width())

    def text(value: object) -> Text:
        """What the output's encoding lacks is escaped before the columns are measured."""
        return Text(printable(value).encode(console.encoding, "backslashreplace").decode(console.encoding))

    table = Table(
        box=box.SIMPLE_HEAD,
        title=title and text(title),
        title_justify="left",
        pad_edge=False,
        show_edge=False,
    )
    for name in header:
        table.add_column(text(name), overflow="fold")
    for row in rows:
        table.add_row(*map(text, row))
    console.print(table, "")


def table_width() -> int:
    from rich.console import Console

    console = Console()
    return console.width if console.is_terminal else 200


def format_logs(log_format: str) -> None:
    formatter = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    if log_format == "json":
        from pythonjsonlogger.json import JsonFormatter

        formatter = JsonFormatter(
            "%(levelname)s %(name)s %(message)s", timestamp=True, rename_fields={"levelname": "level"}
        )
    logging.getLogger().handlers[0].setFormatter(formatter)


def print_json(value: Any) -> None:
    import orjson

    click.echo(orjson.dumps(value))


@contextmanager
def open_output(path: Path, mode: int = 0o666) -> Iterator[IO[bytes] | gzip.GzipFile]:
    """An earlier file of that name stays until the new one is whole. `-` is standard output."""
    if str(path) == "-":
        yield click.get_binary_stream("stdout")
        return
    if not path.name:
        raise BadInput("The file to write needs a name.")
    partial = path.with_name(f".{path.name}.partial")
    try:
        file = open(partial, "wb", opener=lambda name, flags: os.open(name, flags, mode))  # noqa: SIM115
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}.") from None
    try:
        with file, gzip.GzipFile("", "wb", 6, file) if path.suffix == ".gz" else file as out:
            yield out
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
