"""`selector replay`"""

import sys
from pathlib import Path
from typing import BinaryIO

import click

from streams.cli import options
from streams.errors import Failure


@click.command()
@click.argument("file", type=click.File("rb"))
@options.config_file
@options.seed
def replay(file: BinaryIO, config: Path, seed: int) -> None:
    """Route a JSON Lines FILE of events offline (- is standard input).

    Prints one decision for each request. Event time is the clock.
    """
    import orjson

    from selector import Engine
    from streams.files import read_policy
    from streams.replay import Replay

    session = Replay(Engine(read_policy(config), seed=seed), file.name)
    out, is_pipe = sys.stdout.buffer, not file.seekable()
    for decision in session.decisions(file):
        out.write(orjson.dumps(decision, option=orjson.OPT_APPEND_NEWLINE))
        if is_pipe:
            out.flush()
    if session.bad_lines:
        raise Failure(f"{session.bad_lines} of the lines could not be read; the rest were replayed.")
