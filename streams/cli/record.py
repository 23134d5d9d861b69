"""`selector record`"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from streams.cli import options
from streams.cli.connection import with_cluster
from streams.cli.output import open_output

if TYPE_CHECKING:
    from streams.kafka.cluster import Cluster


@click.command()
@with_cluster
@click.option(
    "--output",
    "-o",
    type=options.FILE,
    default="-",
    help="The file to write. It is compressed if its name ends in .gz, and - is standard output.",
)
@options.since
@options.until
@click.option(
    "--prompts",
    is_flag=True,
    help="Keep the messages, prompts and tools. Without this flag, only what routing needs from them is "
    "kept, such as their size.",
)
def record(cluster: "Cluster", output: Path, since: float | None, until: float | None, prompts: bool) -> None:
    """Save requests, completions and decisions as JSON Lines, for replay and load tests."""
    from streams.loop import run_loop
    from streams.tools.traffic.record import Recorder, encode

    recorder = Recorder(cluster, since, until, prompts)

    async def main() -> None:
        with open_output(output) as out:
            async for line in recorder.lines():
                out.write(encode(line))

    run_loop(main())
    kinds = sorted(
        recorder.counts, key=lambda kind: kind == "previews"
    )  # they are no traffic, so they go last
    counts = ", ".join(f"{recorder.counts[kind]:,} {kind}" for kind in kinds)
    click.echo(f"Recorded {counts or 'nothing: that stretch of the topics is empty'}.", err=True)
