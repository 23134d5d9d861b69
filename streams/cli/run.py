"""`selector run`"""

import os
import socket
from pathlib import Path
from typing import Any

import click

from streams.cli import options
from streams.cli.connection import secret, with_cluster
from streams.cli.jobs import child_command
from streams.cli.options import option
from streams.cli.output import format_logs


@click.command()
@options.config_file
@options.catalogs
@with_cluster
@option("--worker-id", help="Names this worker in every decision.  [default: host and process id]")
@options.group
@option(
    "--scope",
    type=click.Choice(["local", "fleet"]),
    default="local",
    help="Whose measurements of latency, load and health a decision uses: this worker's (local), or "
    "those of all workers (fleet).",
)
@options.http
@option(
    "--http-token-file",
    type=options.FILE,
    help="A file that holds a bearer token, which every HTTP route but the health probes then requires. "
    "You can set SELECTOR_HTTP_TOKEN instead.",
)
@option(
    "--otlp-topic",
    "otlp_topics",
    type=options.topic_name,
    multiple=True,
    metavar="NAME",
    help="Also learn how calls ended from the OpenTelemetry spans on this topic.",
)
@option(
    "--litellm-topic",
    "litellm_topics",
    type=options.topic_name,
    multiple=True,
    metavar="NAME",
    help="Also learn how calls ended from the LiteLLM logging payloads on this topic.",
)
@options.log_format
@option(
    "--reply-topics",
    multiple=True,
    metavar="GLOB",
    help="A pattern for the topics that a request may name in reply_to.  [default: PREFIX.replies*]",
)
@option(
    "--partitions",
    type=click.IntRange(1, 10_000),
    default=4,
    help="The number of partitions of the topics that the worker creates.",
)
@option(
    "--replication",
    type=click.IntRange(1, 32),
    help="The replication factor of the topics that the worker creates.  [default: up to 3]",
)
@option(
    "--retention-hours",
    type=options.Number(0.01, 1e6),
    help="How long the topics that the worker creates keep their records.  [default: the broker's]",
)
@option(
    "--checkpoint-seconds",
    "checkpoint_s",
    type=options.Number(0.1, 86_400),
    default=10.0,
    help="How often the worker saves what it has learnt to Kafka, for use after a restart.",
)
@options.session_timeout
@option("--no-jobs", is_flag=True, help="Start no job runner, because `selector jobs` runs elsewhere.")
@options.max_jobs
@options.grace
@option(
    "--shadow",
    type=options.FILE,
    metavar="OTHER.yaml",
    help="Also decide each request by this policy, and write those decisions to PREFIX.shadow. They do not affect traffic.",
)
@options.seed
def run(
    config: Path,
    catalogs: tuple[Path, ...],
    shadow: Path | None,
    worker_id: str | None,
    http_token_file: Path | None,
    log_format: str,
    no_jobs: bool,
    **settings: Any,
) -> None:
    """Run a worker, which answers each request on Kafka with a decision.

    It creates any missing topics, and reloads the policy on SIGHUP or when the file changes.
    """
    from streams.policy.files import PolicyReader
    from streams.worker.process import run_until_signal
    from streams.worker.settings import WorkerSettings

    format_logs(log_format)
    del settings["max_jobs"]  # the runner's
    settings["has_own_runner"] = not no_jobs
    settings["http_token"] = secret("SELECTOR_HTTP_TOKEN", http_token_file)
    if http_token_file and not settings["http_token"]:
        raise click.UsageError(f"{http_token_file} is empty.")
    run_until_signal(
        PolicyReader.with_catalogs(catalogs),
        config,
        shadow,
        WorkerSettings(worker_id=worker_id or f"{socket.gethostname()}-{os.getpid()}", **settings),
        None if no_jobs else child_command(click.get_current_context()),
    )
