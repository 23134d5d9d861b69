"""`selector doctor`"""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from streams.cli import options
from streams.cli.connection import with_optional_cluster
from streams.cli.options import option
from streams.cli.output import print_json, printable

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red", "unchecked": None}


@click.command()
@options.config_file
@options.catalogs
@option(
    "--process",
    "processes",
    type=click.Choice(["worker", "runner", "gateway"]),
    multiple=True,
    help="The kind of process to check for. Repeat it for several.  [default: those that `selector run` starts]",
)
@click.option("--call-deployments", is_flag=True, help="Make a short, paid call to each deployment.")
@click.option(
    "--call-timeout",
    "call_timeout_s",
    type=options.Number(0.01, 3600),
    default=30.0,
    metavar="SECONDS",
    help="How long each call of --call-deployments may take.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@option("--standalone", is_flag=True, help="Check a gateway that has no Kafka. Give this or --broker.")
@with_optional_cluster
@options.group
@option(
    "--scope",
    type=click.Choice(["local", "fleet"]),
    default="local",
    help="The --scope that you give to `selector run`.",
)
@option(
    "--shadow",
    type=options.FILE,
    metavar="OTHER.yaml",
    help="The --shadow policy that you give to `selector run`.",
)
@option(
    "--otlp-topic",
    type=options.topic_name,
    multiple=True,
    metavar="NAME",
    help="An --otlp-topic that you give to `selector run`.",
)
@option(
    "--litellm-topic",
    type=options.topic_name,
    multiple=True,
    metavar="NAME",
    help="A --litellm-topic that you give to `selector run`.",
)
@option(
    "--reply-topic",
    type=options.topic_name,
    metavar="NAME",
    help="The --reply-topic that you give to `selector gateway`.",
)
def doctor(
    config: Path,
    catalogs: tuple[Path, ...],
    shadow: Path | None,
    standalone: bool,
    call_deployments: bool,
    call_timeout_s: float,
    as_json: bool,
    **settings: Any,
) -> None:
    """Check the policy, keys, broker, topics and rights, and say how to mend each fault.

    It creates and changes nothing. Exits with 1 if it finds a problem.
    """
    from streams.loop import run_loop
    from streams.tools.doctor.needs import Setup
    from streams.tools.doctor.run import examine

    if standalone == bool(settings["cluster"]):
        raise click.UsageError("Give either --broker or --standalone. SELECTOR_BROKER counts as --broker.")
    if standalone:
        if set(settings["processes"]) - {"gateway"}:
            raise click.UsageError(
                "Only a gateway runs without Kafka, so --standalone checks no other process."
            )
        settings["processes"] = ("gateway",)
    bridge_topics = settings.pop("otlp_topic") + settings.pop("litellm_topic")
    setup = Setup(**settings, has_shadow=shadow is not None, bridge_topics=bridge_topics)
    setup, findings = run_loop(
        examine(config, catalogs, shadow, setup, call_timeout_s if call_deployments else None)
    )
    counts = Counter(finding.status for finding in findings)
    if as_json:
        # A path that is not UTF-8 has no JSON text until it is escaped.
        listed = [{key: text and printable(text) for key, text in asdict(each).items()} for each in findings]
        print_json(
            {"version": 1, "ok": not counts["problem"], "processes": setup.processes, "findings": listed}
        )
    else:
        for finding in findings:
            status = click.style(f"{finding.status:<9}", fg=_COLOURS[finding.status])
            click.echo(f"{status} {finding.check:<11} {printable(finding.message)}")
            if finding.remedy:
                click.echo(f"{'':<21} Remedy: {printable(finding.remedy)}")
        click.echo(
            f"\nChecked for: {', '.join(setup.processes)}. Problems: {counts['problem']}."
            f" Warnings: {counts['warning']}. Unchecked: {counts['unchecked']}."
        )
    click.get_current_context().exit(1 if counts["problem"] else 0)
