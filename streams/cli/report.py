"""`selector report`"""

import os
import sys
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING

import click

from streams.cli import options
from streams.cli.connection import with_optional_cluster
from streams.cli.output import open_output, print_json, print_table, printable, table_width
from streams.errors import BadInput

if TYPE_CHECKING:
    from selector import Policy
    from selector.analysis.spend import SpendReport
    from selector.model.specs import Model
    from streams.kafka.cluster import Cluster
    from streams.tools.traffic.table import BadLines

_DIMENSIONS = ("tenant", "model", "deployment", "route", "policy_version", "hour", "day")


@click.command()
@click.argument("recording", required=False)
@options.config_file
@options.catalogs
@click.option(
    "--by",
    type=click.Choice(_DIMENSIONS, case_sensitive=False),
    multiple=True,
    default=["tenant"],
    help="Group the rows by this.",
)
@options.since
@options.until
@click.option("--what-if", metavar="MODEL", help="Add what the same tokens would have cost on this model.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the table.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV in place of the table.")
@click.option("--html", type=options.FILE, help="Also write a page with plots to this file.")
@with_optional_cluster
def report(
    recording: str | None,
    cluster: "Cluster | None",
    config: Path,
    catalogs: tuple[Path, ...],
    by: tuple[str, ...],
    since: float | None,
    until: float | None,
    what_if: str | None,
    as_json: bool,
    as_csv: bool,
    html: Path | None,
) -> None:
    """Say who spent what, from a RECORDING (- is standard input) or from the topics of --broker.

    Tokens are those that the completions report, at the prices in --config.
    """
    from selector.analysis.spend import MAX_ROWS, SpendReport, TooManyRows
    from streams.policy.files import PolicyReader

    if not recording and not cluster:
        raise click.UsageError("Give a recording, or --broker.")
    if as_json and as_csv:
        raise click.UsageError("Give --json or --csv, and not both.")
    policy, by = PolicyReader.with_catalogs(catalogs).read(config), tuple(dict.fromkeys(by))
    groupings = [by, ()]
    if html:
        from streams.tools.spend import page

        groupings += [page.BY_MODEL, page.OVER_TIME]
    spend = SpendReport(policy, groupings, _priced_model(policy, what_if), since or -inf, until or inf)
    try:
        bad_lines = _read(spend, recording, cluster, since, until)
        spend.finish()
    except TooManyRows:
        raise BadInput(f"That makes over {MAX_ROWS:,} rows. Use fewer --by, or a later --since.") from None
    _print(spend, by, what_if, as_json, as_csv)
    if html:
        with open_output(html) as out:
            out.write(page.spend_page(spend, by, what_if).encode())
        click.echo(f"Wrote {html}.", err=True)
    if bad_lines:
        bad_lines.check()


def _priced_model(policy: "Policy", name: str | None) -> "Model | None":
    from selector.schema.diagnostics import suggest

    if name is None:
        return None
    if (model := policy.models.get(name)) is None:
        raise BadInput(f"--what-if: the policy has no model of that name{suggest(name, policy.models)}")
    if not model.price.is_known:
        raise BadInput(f"--what-if: {name} needs both a prompt and a completion price.")
    if any(
        each.price.is_known and each.price.currency != model.price.currency for each in policy.models.values()
    ):
        raise BadInput("--what-if needs all prices in one currency.")
    return model


def _read(
    spend: "SpendReport",
    recording: str | None,
    cluster: "Cluster | None",
    since: float | None,
    until: float | None,
) -> "BadLines | None":
    from rich.console import Console
    from rich.progress import Progress

    from streams.loop import run_loop
    from streams.tools.spend import sources
    from streams.tools.traffic.recording import EventFile
    from streams.tools.traffic.table import open_input

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Reading", total=None)

        def show(done: int, total: int | None) -> None:
            progress.update(task, completed=done, total=total)

        if cluster and not recording:
            if unreadable := run_loop(sources.read_topics(spend, cluster, since, until, show)):
                click.echo(f"{unreadable:,} records could not be read, and were left out.", err=True)
            return None
        with open_input(name := recording or "-") as file:
            events, size = EventFile(file, name), os.fstat(file.fileno()).st_size
            # By the file's own position, which for a gzipped one counts compressed bytes. A pipe has none.
            sources.read_file(
                spend, events, lambda: show(os.lseek(file.fileno(), 0, os.SEEK_CUR), size) if size else None
            )
        return events.bad


def _print(
    spend: "SpendReport", by: tuple[str, ...], what_if: str | None, as_json: bool, as_csv: bool
) -> None:
    from streams.tools.spend.tables import narrowed, notes, text_table, write_csv

    rows, totals = spend.rows(by), spend.rows(())
    if as_json:
        print_json({"rows": rows, "totals": totals, "unmatched_completions": spend.unmatched})
    elif as_csv:
        write_csv(sys.stdout, by, rows)
    elif rows:
        titles, cells = text_table(by, rows, totals)
        shown, cells = narrowed(titles, cells, table_width())
        print_table(shown, cells)
        if left_out := [title for title in titles if title not in shown]:
            click.echo(f"There is no room for {', '.join(left_out)}. --csv has every column.")
    else:
        click.echo("No call was made in this time.")
    for note in notes(totals, what_if, spend.unmatched):
        click.echo(printable(note), err=as_json or as_csv)
