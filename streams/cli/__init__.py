"""The `selector` command. Each command imports its machinery when it runs, so that help is quick."""

import io
import logging
import sys

import click

from streams.cli import (
    batch,
    config,
    demo,
    doctor,
    gateway,
    inspect,
    jobs,
    load,
    record,
    replay,
    report,
    run,
    simulate,
    train,
)
from streams.errors import Failure


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="route-selector")
def cli() -> None:
    """Choose the model and the deployment for each LLM request, over Kafka.

    Try `selector demo` first: it needs no broker and no config.
    """


for command in (
    demo.demo,
    run.run,
    gateway.gateway,
    jobs.jobs,
    batch.batch,
    config.config,
    doctor.doctor,
    replay.replay,
    record.record,
    report.report,
    load.load,
    simulate.simulate,
    train.train,
    inspect.route,
    inspect.explain,
    inspect.schema,
):
    cli.add_command(command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # a user's name may not fit the terminal's encoding
    logging.basicConfig(format="%(levelname)s: %(message)s", level=logging.WARNING)
    logging.getLogger("streams").setLevel(logging.INFO)
    logging.getLogger("streams.worker.transport").setLevel(
        logging.WARNING
    )  # Faust logs its steps under our name
    # It logs each failed attempt to reach a broker, many times a second. We say it once.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    try:
        cli()
    except Failure as failure:
        click.echo(failure, err=True)
        sys.exit(failure.exit_code)
