"""`selector run`"""

import logging
import os
import socket
from pathlib import Path
from typing import Any

import click

from streams.cli import options
from streams.cli.options import option


@click.command()
@options.config_file
@options.broker
@options.topic_prefix
@option("--worker-id", help="Names this worker in every decision.  [default: host and process id]")
@option("--group", help="The consumer group.  [default: the topic prefix]")
@option("--scope", type=click.Choice(["local"]), default="local", help="Whose telemetry a decision uses.")
@options.http
@option(
    "--reply-topics",
    multiple=True,
    metavar="GLOB",
    help="Topics that reply_to may name.  [default: PREFIX.replies*]",
)
@option("--partitions", type=click.IntRange(1, 10_000), default=4, help="For topics that it creates.")
@option(
    "--session-timeout",
    "session_timeout_s",
    type=click.FloatRange(2, 300),
    default=8.0,
    metavar="SECONDS",
    help="How long a silent worker keeps its partitions.",
)
@options.seed
def run(
    config: Path, broker: str, topic_prefix: str, worker_id: str | None, scope: str, **settings: Any
) -> None:
    """Run a worker. It creates any missing topics."""
    from streams.files import read_policy

    policy = read_policy(config)

    from streams.process import run_until_signal
    from streams.settings import Cluster, WorkerSettings

    logging.getLogger().handlers[0].setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    name = worker_id or f"{socket.gethostname()}-{os.getpid()}"
    run_until_signal(policy, WorkerSettings(Cluster(broker, topic_prefix), name, **settings))
