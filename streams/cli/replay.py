"""`selector replay`"""

import logging
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import click

from streams.cli import options
from streams.cli.output import print_json, print_table, printable


@click.command()
@click.argument("file")
@options.config_file
@options.catalogs
@click.option(
    "--seed",
    type=options.SEED,
    metavar="N",
    help="Seeds every random choice.  [default: the recording's, or 0]",
)
@click.option(
    "--against", type=options.FILE, metavar="OTHER.yaml", help="Show what this policy would do differently."
)
@click.option(
    "--json", "as_json", is_flag=True, help="With --against, print each change and the summary as JSON Lines."
)
@click.option(
    "--table",
    "as_table",
    is_flag=True,
    help="Print one short line for each decision, in place of JSON: its request, route, choice, reason and rejections.",
)
def replay(
    file: str,
    config: Path,
    catalogs: tuple[Path, ...],
    seed: int | None,
    against: Path | None,
    as_json: bool,
    as_table: bool,
) -> None:
    """Route a JSON Lines FILE of events offline (- is standard input).

    Prints one decision for each request. Event time is the clock.
    """
    if as_table and (against or as_json):
        raise click.UsageError(
            "--table lists the decisions of one policy, so leave out --against and --json."
        )
    import orjson

    from streams.policy.files import FileResources, PolicyReader
    from streams.tools.replay import Replay
    from streams.tools.traffic.recording import EventFile
    from streams.tools.traffic.table import open_input

    reader = PolicyReader.with_catalogs(catalogs)
    policy, other = reader.read(config), against and reader.read(against)
    with open_input(file) as opened:
        events = EventFile(opened, file)
        seed = (events.header.seed if events.header else 0) if seed is None else seed
        run = Replay(events, policy, seed, FileResources(config.parent), other or None)
        if other:
            for finding in run.changes():
                if as_json:
                    print_json(finding)
                elif finding["type"] == "summary":
                    _print_comparison(finding, run.missing_prompts_advice())
        else:
            out, is_pipe = sys.stdout.buffer, not opened.seekable()
            lines: Iterable[bytes]
            if as_table:
                from streams.cli.decision_table import DecisionTable

                lines = DecisionTable(policy, sys.stdout.encoding).lines(run.decisions())
            else:
                lines = map(partial(orjson.dumps, option=orjson.OPT_APPEND_NEWLINE), run.decisions())
            for line in lines:
                out.write(line)
                if is_pipe:
                    out.flush()
    for caveat in run.caveats():
        logging.getLogger(__name__).warning("%s", caveat)
    events.bad.check()


def _print_comparison(summary: dict[str, Any], advice: str) -> None:
    count, sides = summary["requests"], (summary["before"], summary["after"])
    if summary["unjudged"]:
        needs = printable(", ".join(summary["unjudged_needs"]))
        click.echo(
            f"{summary['unjudged']:,} of {count + summary['unjudged']:,} requests cannot be judged, because the recording"
            f" has neither their prompts nor these: {needs}. {advice}"
        )
        if not count:
            return
    click.echo(
        f"{summary['changed']:,} of {'the other ' if summary['unjudged'] else ''}{count:,} decisions change.\n"
    )
    if summary["changes"]:
        print_table(
            ("Requests", "From", "To", "Why"),
            ((c["count"], c["from"], c["to"], c["why"]) for c in summary["changes"]),
        )
    rows = [
        (f"{prefix}{name}", *(f"{side[kind].get(name, 0) / count:.1%}" for side in sides))
        for kind, prefix in (("models", ""), ("other_answers", ""), ("refusals", "refused: "))
        for name in sides[0][kind] | sides[1][kind]
    ]
    costs = (
        " and ".join(
            [f"{cost:.4f} {currency}" for currency, cost in side["costs"].items()]
            + [f"{side['unpriced_requests']:,} requests unknown"] * bool(side["unpriced_requests"])
        )
        or "0"
        for side in sides
    )
    header = ("", f"Before ({sides[0]['policy_version']})", f"After ({sides[1]['policy_version']})")
    print_table(header, [*rows, ("estimated cost", *costs)])
    click.echo(
        "The cost is an estimate: each prompt at the full input price, and a reply of the request's max_output_tokens."
    )
    click.echo("It ignores cache discounts and the token counts that the calls reported.")
    click.echo(summary["note"])
