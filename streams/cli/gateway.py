"""`selector gateway`"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from streams.cli import options
from streams.cli.connection import partitioner, secret, with_optional_cluster
from streams.cli.options import Command, Number, option
from streams.cli.output import format_logs


def _seconds(name: str, default: float, text: str) -> Callable[[Command], Command]:
    variable = f"{name.replace('-', '_')}_s"
    return option(
        f"--{name}", variable, type=Number(0.01, 86_400), default=default, metavar="SECONDS", help=text
    )


@click.command()
@options.config_file
@options.catalogs
@option("--standalone", is_flag=True, help="Decide in this process, with no Kafka. Give this or --broker.")
@option(
    "--http",
    type=options.address,
    default="127.0.0.1:4000",
    metavar="HOST:PORT",
    help="Where to serve the APIs, the health probes and the metrics.",
)
@with_optional_cluster
@option(
    "--reply-topic",
    type=options.topic_name,
    metavar="NAME",
    help="Have the workers send this gateway's decisions to this topic, so that it need not read all decisions.",
)
@partitioner
@option(
    "--decision-timeout-ms",
    type=Number(1, 60_000),
    default=250,
    help="How long to wait for a worker's decision, before the gateway decides by itself.",
)
@option(
    "--fallback-share",
    type=Number(0, 1, min_open=True),
    default=0.5,
    help="The share of each limit and budget that this gateway may use while no worker answers.",
)
@option(
    "--allow-anonymous",
    is_flag=True,
    help="Accept calls from other hosts and from browsers, although no tenant has an API key.",
)
@option(
    "--stream-usage",
    is_flag=True,
    help="Ask for token counts in every chat stream, so that spend is exact and cache hits are learnt.",
)
@option("--max-body-mb", type=Number(0.001, 1024), default=32, help="The largest body of a call, in MiB.")
@option(
    "--max-calls",
    type=click.IntRange(1, 100_000),
    default=4096,
    help="The most calls that may be open at once. Further ones get a 503.",
)
@_seconds(
    "first-token-timeout", 300, "How long a stream may take to begin, before the next fallback is tried."
)
@_seconds("reply-timeout", 600, "How long an unstreamed reply, or a looper's result, may take.")
@_seconds("idle-timeout", 120, "How long a provider or a caller may be silent before the call is ended.")
@_seconds("drain-timeout", 300, "How long open calls may go on after SIGTERM.")
@options.log_format
@options.seed
def gateway(
    config: Path, catalogs: tuple[Path, ...], standalone: bool, log_format: str, **settings: Any
) -> None:
    """Serve OpenAI's and Anthropic's APIs, and send each call where the policy decides.

    With --broker it asks the workers, which `selector run` starts with the same policy.
    """
    from streams.gateway.process import run_gateway
    from streams.gateway.settings import GatewaySettings
    from streams.loop import run_loop
    from streams.policy.files import PolicyReader

    if standalone == bool(settings["cluster"]):
        raise click.UsageError("Give either --broker or --standalone. SELECTOR_BROKER counts as --broker.")
    format_logs(log_format)
    chosen = GatewaySettings(**settings, http_token=secret("SELECTOR_HTTP_TOKEN", None))
    run_loop(run_gateway(PolicyReader.with_catalogs(catalogs), config, chosen))
