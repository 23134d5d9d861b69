"""`selector jobs`"""

import os
import sys
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from streams.cli import options
from streams.cli.connection import secret, with_cluster
from streams.cli.output import format_logs


@click.command()
@options.config_file
@options.catalogs
@with_cluster
@options.group
@options.max_jobs
@options.grace
@options.session_timeout
@options.option(
    "--http",
    type=options.address,
    metavar="HOST:PORT",
    help="Where to serve the health probes and the metrics.  [default: nowhere]",
)
@options.option(
    "--http-token-file",
    type=options.FILE,
    help="A file that holds a bearer token, which /metrics then requires. You can set SELECTOR_HTTP_TOKEN instead.",
)
@options.log_format
@click.option("--child", "is_child", is_flag=True, hidden=True)
def jobs(
    config: Path, catalogs: tuple[Path, ...], log_format: str, http_token_file: Path | None, **settings: Any
) -> None:
    """Run only the job runner, which calls models and encodes text for the workers.

    `selector run` starts one by itself, unless it is given --no-jobs. Use the workers' policy and --group.
    """
    from streams.loop import run_loop
    from streams.policy.files import PolicyReader
    from streams.runner.service import RunnerSettings, run_jobs

    format_logs(log_format)
    if settings["is_child"]:
        settings["http"] = _child_address()  # SELECTOR_HTTP is its worker's address
    if settings["http"]:
        settings["http_token"] = secret("SELECTOR_HTTP_TOKEN", http_token_file)
        if http_token_file and not settings["http_token"]:
            raise click.UsageError(f"{http_token_file} is empty.")
    run_loop(run_jobs(PolicyReader.with_catalogs(catalogs), config, RunnerSettings(**settings)))


def _child_address() -> tuple[str, int] | None:
    try:
        return options.address(text) if (text := os.environ.get("SELECTOR_JOBS_HTTP")) else None
    except click.BadParameter as problem:
        raise click.UsageError(f"SELECTOR_JOBS_HTTP {problem.message}.") from None


def child_command(context: click.Context) -> list[str]:
    """`selector jobs`, with those of this command's flags that it shares. It inherits the environment."""
    _child_address()  # a bad one stops the worker now, and not each runner that it starts
    command = [sys.executable, "-P", "-c", "from streams.cli import main; main()", "jobs", "--child"]
    for parameter in jobs.params:
        name = parameter.name or ""
        if name != "http" and context.get_parameter_source(name) == ParameterSource.COMMANDLINE:
            flag, value = parameter.opts[0], context.params[name]
            values = value if isinstance(value, tuple) else [value]
            command += [flag] if value is True else [f"{flag}={each}" for each in values]
    return command
