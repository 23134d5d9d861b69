"""`selector run`"""

import logging
import os
import socket
from pathlib import Path
from typing import Any

import click

from streams.cli import options
from streams.cli.connection import secret, with_cluster
from streams.cli.options import option


@click.command()
@options.config_file
@options.catalogs
@with_cluster
@option("--worker-id", help="Names this worker in every decision.  [default: host and process id]")
@option(
    "--group",
    type=options.topic_name,
    metavar="NAME",
    help="The consumer group.  [default: the topic prefix]",
)
@option(
    "--scope", type=click.Choice(["local", "fleet"]), default="local", help="Whose telemetry a decision uses."
)
@options.http
@option(
    "--http-token-file",
    type=options.FILE,
    help="A token that all but the probes then need. Or set SELECTOR_HTTP_TOKEN.",
)
@option(
    "--otlp-topic",
    "otlp_topics",
    type=options.topic_name,
    multiple=True,
    metavar="NAME",
    help="Read completions from these spans.",
)
@option(
    "--litellm-topic",
    "litellm_topics",
    type=options.topic_name,
    multiple=True,
    metavar="NAME",
    help="Or from LiteLLM's logs.",
)
@option("--log-format", type=click.Choice(["text", "json"]), default="text")
@option(
    "--reply-topics",
    multiple=True,
    metavar="GLOB",
    help="Topics that reply_to may name.  [default: PREFIX.replies*]",
)
@option("--partitions", type=click.IntRange(1, 10_000), default=4, help="For topics that it creates.")
@option("--replication", type=click.IntRange(1, 32), help="For topics that it creates.  [default: up to 3]")
@option(
    "--retention-hours",
    type=options.Number(0.01, 1e6),
    help="For topics that it creates.  [default: the broker's]",
)
@option(
    "--checkpoint-seconds",
    "checkpoint_s",
    type=options.Number(0.1, 86_400),
    default=10.0,
    help="Time between checkpoints.",
)
@option(
    "--session-timeout",
    "session_timeout_s",
    type=options.Number(3, 300),
    default=8.0,
    metavar="SECONDS",
    help="How long a silent worker keeps its partitions.",
)
@option(
    "--shadow",
    type=options.FILE,
    metavar="OTHER.yaml",
    help="Also route by this policy, to PREFIX.shadow, with no effect.",
)
@options.seed
def run(
    config: Path,
    catalogs: tuple[Path, ...],
    shadow: Path | None,
    worker_id: str | None,
    http_token_file: Path | None,
    log_format: str,
    **settings: Any,
) -> None:
    """Run a worker. It creates any missing topics, and reloads the policy on SIGHUP or when the file changes."""
    from streams.files import PolicyReader
    from streams.process import run_until_signal
    from streams.settings import WorkerSettings

    formatter = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    if log_format == "json":
        from pythonjsonlogger.json import JsonFormatter

        formatter = JsonFormatter(
            "%(levelname)s %(name)s %(message)s", timestamp=True, rename_fields={"levelname": "level"}
        )
    logging.getLogger().handlers[0].setFormatter(formatter)
    settings["http_token"] = secret("SELECTOR_HTTP_TOKEN", http_token_file)
    if http_token_file and not settings["http_token"]:
        raise click.UsageError(f"{http_token_file} is empty.")
    run_until_signal(
        PolicyReader.with_catalogs(catalogs),
        config,
        shadow,
        WorkerSettings(worker_id=worker_id or f"{socket.gethostname()}-{os.getpid()}", **settings),
    )
