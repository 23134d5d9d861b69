"""`selector batch`"""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streams.cli import options
from streams.cli.connection import with_optional_cluster
from streams.cli.options import option

if TYPE_CHECKING:
    from streams.kafka.cluster import Cluster

_WINDOW, _EMBEDDED_WINDOW = 1024, 64
_UNITS_S = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}


def _seconds(text: str) -> float:
    given = re.fullmatch(r"(\d+(?:\.\d+)?)([smhd]?)", text)
    if not (given and 1 <= (seconds := float(given[1]) * _UNITS_S[given[2]]) <= 30 * 86_400):
        raise click.BadParameter("should be from 1s to 30d, such as 90s, 15m or 24h")
    return seconds


def _name(text: str) -> str:
    if not (0 < len(text) <= 256 and text.isprintable()):
        raise click.BadParameter("should be a name of 1 to 256 characters")
    return text


@click.command()
@click.argument("source", metavar="INPUT", type=options.FILE)
@click.option(
    "-o",
    "--output",
    type=options.FILE,
    help="The file for the answers. If an earlier run wrote it, that run is continued.",
)
@option("--config", type=options.FILE, help="The routing policy. With --broker, only --dry-run reads it.")
@options.catalogs
@click.option("--dry-run", is_flag=True, help="Print the likely cost and time, and call nothing.")
@click.option(
    "--tenant", type=_name, metavar="NAME", help="The tenant whose limits and budget the calls count against."
)
@click.option("--route", type=_name, metavar="NAME", help="Use this route, whatever model a line names.")
@click.option(
    "--model", type=_name, metavar="NAME", help="Use this in place of each line's model, such as auto."
)
@click.option(
    "--deadline",
    "deadline_s",
    type=_seconds,
    default="24h",
    metavar="TIME",
    help="How long a line may wait for capacity, once it is sent.",
)
@click.option(
    "--window",
    type=click.IntRange(1, 10_000),
    metavar="LINES",
    help=f"The most lines under way at once.  [default: {_EMBEDDED_WINDOW}, or {_WINDOW} with --broker]",
)
@click.option(
    "--retry",
    type=click.Choice(["passing", "all", "none"]),
    default="passing",
    help="Which of an earlier run's failures to try again: those whose cause may have passed, all or none.",
)
@click.option(
    "--redo-changed",
    is_flag=True,
    help="Call again for input lines that have changed since they were answered, and replace their answers.",
)
@with_optional_cluster
def batch(
    cluster: "Cluster | None",
    dry_run: bool,
    tenant: str | None,
    route: str | None,
    model: str | None,
    deadline_s: float,
    window: int | None,
    config: Path | None,
    output: Path | None,
    **others: Any,
) -> None:
    """Make the calls in INPUT, a file in the JSONL format of OpenAI's Batch API, and write their answers.

    Without --broker it runs a broker, a worker and a runner of its own. After an interruption, the same command
    goes on. The exit status is 0 if every line was answered, and 3 if some failed.
    """
    if not (output or dry_run):
        raise click.UsageError("Give -o OUTPUT for the answers, or --dry-run.")
    if not config and (dry_run or not cluster):
        raise click.UsageError(
            "--dry-run needs --config." if dry_run else "Give --config, or --broker to use running workers."
        )
    from streams.tools.batch.lines import RequestOptions
    from streams.tools.batch.settings import BatchSettings

    settings = BatchSettings(
        output=output,
        cluster=cluster,
        config=config,
        request=RequestOptions(tenant, route, model, deadline_s),
        window=window or (_WINDOW if cluster else _EMBEDDED_WINDOW),
        **others,
    )
    if dry_run:
        from streams.tools.batch.estimate import dry_run_report

        lines, status = dry_run_report(settings)
        click.echo("\n".join(lines))
        sys.exit(status)
    from streams.tools.batch.run import run_batch

    try:
        sys.exit(run_batch(settings))
    except KeyboardInterrupt:  # while the files were being checked
        sys.exit(130)
