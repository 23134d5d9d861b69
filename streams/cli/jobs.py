"""`selector jobs`"""

import sys
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from streams.cli import options
from streams.cli.connection import with_cluster
from streams.cli.output import format_logs


@click.command()
@options.config_file
@options.catalogs
@with_cluster
@options.group
@options.max_jobs
@options.grace
@options.session_timeout
@options.log_format
@click.option("--child", "is_child", is_flag=True, hidden=True)
def jobs(config: Path, catalogs: tuple[Path, ...], log_format: str, **settings: Any) -> None:
    """Run only the job runner: calls made for you, loopers, `prompt` helpers and text encoding.

    `selector run` starts one by itself, unless it is given --no-jobs. Use the workers' policy and --group.
    """
    from streams.loop import run_loop
    from streams.policy.files import PolicyReader
    from streams.runner.service import RunnerSettings, run_jobs

    format_logs(log_format)
    run_loop(run_jobs(PolicyReader.with_catalogs(catalogs), config, RunnerSettings(**settings)))


def child_command(context: click.Context) -> list[str]:
    """`selector jobs`, with those of this command's flags that it shares. It inherits the environment."""
    command = [sys.executable, "-P", "-c", "from streams.cli import main; main()", "jobs", "--child"]
    for parameter in jobs.params:
        if context.get_parameter_source(name := parameter.name or "") == ParameterSource.COMMANDLINE:
            flag, value = parameter.opts[0], context.params[name]
            values = value if isinstance(value, tuple) else [value]
            command += [flag] if value is True else [f"{flag}={each}" for each in values]
    return command
