"""`selector config`"""

from pathlib import Path

import click

from streams.cli import options


@click.group()
def config() -> None:
    """Work with a routing policy."""


@config.command()
@options.config_file
def validate(config: Path) -> None:
    """Check a policy. Exits with 2 and lists every fault if it has any."""
    from streams.files import read_policy

    policy = read_policy(config)
    click.echo(
        f"{config} is valid: {len(policy.models)} models, {len(policy.routes)} routes, version {policy.version}."
    )
    if policy.unused:
        click.echo(f"Accepted but not used: {', '.join(policy.unused)}")
