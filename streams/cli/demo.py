"""`selector demo`"""

import click

from streams.cli import options


@click.command()
@click.option(
    "--seconds", type=options.Number(1, 86_400), default=30, help="How long the generated traffic runs."
)
@click.option(
    "--broker", type=options.brokers, metavar="HOST:PORT", help="Use this Kafka, not the embedded broker."
)
@options.http
def demo(seconds: float, broker: str | None, http: tuple[str, int]) -> None:
    """Watch a real worker route generated traffic while one model slows down and recovers."""
    from streams.tools.demo.show import run_demo

    run_demo(seconds, broker, http)
