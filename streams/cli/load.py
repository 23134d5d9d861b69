"""`selector load`"""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import click

from streams.cli import options
from streams.cli.connection import partitioner, with_cluster
from streams.cli.output import print_json, print_table
from streams.errors import BadInput, Failure

if TYPE_CHECKING:
    from streams.kafka.cluster import Cluster
    from streams.tools.traffic.load import LoadTest
    from streams.tools.traffic.sources import Planned

_POSITIVE = options.Number(0, 1e9, min_open=True)
_COLUMNS = ("time", "time_ms", "input_tokens", "output_tokens", "prefix_key")


@click.command()
@click.argument("file", required=False)
@with_cluster
@partitioner
@click.option(
    "--from-topic",
    type=options.topic_name,
    metavar="NAME",
    help="Send the requests that this topic holds, in place of a FILE.",
)
@options.since
@options.until
@click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="OURS=THEIRS",
    help=f"Name a trace's column: {', '.join(_COLUMNS)}.",
)
@click.option(
    "--speed",
    type=_POSITIVE,
    help="Send this many times as fast as the requests were first made.  [default: 1]",
)
@click.option("--rate", type=_POSITIVE, help="Send this many requests a second.")
@click.option("--flat-out", is_flag=True, help="Send as fast as the workers answer.")
@click.option("--limit", type=click.IntRange(1), help="Stop after this many requests.")
@click.option("--route", help="Ask for this route in every request.")
@click.option(
    "--completions",
    type=click.Choice(["auto", "recorded", "simulated", "none"]),
    default="auto",
    help="Which completions to send for the decisions. auto sends the recorded one if there is one, and "
    "otherwise a simulated one.",
)
@click.option(
    "--ttft-ms",
    type=_POSITIVE,
    default=300.0,
    help="The median time to the first token in simulated completions.",
)
@click.option(
    "--tpot-ms",
    type=_POSITIVE,
    default=20.0,
    help="The median time for each further token in simulated completions.",
)
@click.option(
    "--wait",
    "wait_s",
    type=_POSITIVE,
    default=10.0,
    metavar="SECONDS",
    help="Give up after this long with no answer.",
)
@click.option("--seed", type=options.SEED, metavar="N", default=0, help="Seeds the simulated completions.")
@click.option(
    "--max-p50-ms",
    type=options.Number(0),
    help="Exit with 1 if the median round trip takes longer than this.",
)
@click.option(
    "--max-p99-ms",
    type=options.Number(0),
    help="Exit with 1 if the 99th percentile of the round trips is longer than this.",
)
@click.option(
    "--max-unanswered", type=int, default=0, help="Exit with 1 if more requests than this get no decision."
)
@click.option("--max-duplicates", type=int, help="Exit with 1 if more duplicate decisions than this arrive.")
@click.option(
    "--min-rate",
    type=options.Number(0),
    help="Exit with 1 if fewer requests than this are answered each second.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def load(cluster: "Cluster", file: str | None, flat_out: bool, as_json: bool, **given: Any) -> None:
    """Load-test running workers with a recording, a trace FILE (CSV or JSON Lines) or another topic.

    Times and ids are renewed, and each round trip is measured from when its request was due.
    """
    from selector.analysis.simulation.scenario import Provider
    from streams.loop import run_loop
    from streams.tools.traffic.load import LoadSettings, LoadTest

    if (file is None) == (given["from_topic"] is None):
        raise click.UsageError("Give either a FILE or --from-topic.")
    if flat_out + bool(given["speed"]) + bool(given["rate"]) > 1:
        raise click.UsageError("Give only one of --speed, --rate and --flat-out.")
    speed = None if flat_out or given["rate"] else given["speed"] or 1.0
    simulated = Provider(model="any", ttft_ms=given["ttft_ms"], tpot_ms=given["tpot_ms"])
    same = {
        name: given[name]
        for name in ("rate", "limit", "completions", "route", "wait_s", "seed", "partitioner")
    }
    test = LoadTest(cluster, LoadSettings(speed=speed, simulated=simulated, **same))
    with ExitStack() as stack:
        plan, check_lines, fraction = _source(cluster, file, given, speed is not None, stack)
        run_loop(
            _with_progress(test, plan, (lambda: test.sent / given["limit"]) if given["limit"] else fraction)
        )
    if not test.sent:
        check_lines()
        raise BadInput("The source holds no requests.")
    summary = test.summary()
    if as_json:
        print_json(summary)
    else:
        _print_summary(summary)
    if broken := list(_broken_thresholds(summary, given)):
        raise Failure("\n".join(broken))
    check_lines()


def _source(
    cluster: "Cluster", file: str | None, given: dict[str, Any], timed: bool, stack: ExitStack
) -> "tuple[AsyncIterator[Planned], Callable[[], None], Callable[[], float | None]]":
    """The plan, a check that all its lines were read, and how much of it has been."""
    import os

    from streams.tools.traffic import sources
    from streams.tools.traffic.recording import EventFile, kind_of
    from streams.tools.traffic.table import BadLines, open_input
    from streams.tools.traffic.traces import read_trace

    if file is None:
        bad = BadLines(given["from_topic"])
        return (
            sources.from_topic(cluster, given["from_topic"], given["since"], given["until"], bad),
            bad.check,
            lambda: None,
        )
    names = dict(pair.partition("=")[::2] for pair in given["columns"])
    if not all(ours in _COLUMNS and theirs for ours, theirs in names.items()):
        raise click.UsageError(f"--column takes OURS=THEIRS, where OURS is one of {', '.join(_COLUMNS)}.")
    opened = stack.enter_context(open_input(file))
    first_line = opened.peek(4096).removeprefix(b"\xef\xbb\xbf").lstrip().partition(b"\n")[0]
    if kind_of(first_line) or (b'"request_id"' in first_line and b'"type"' in first_line):
        events = EventFile(opened, file)
        planned, bad = sources.from_events(events), events.bad
    else:
        bad = BadLines(file)
        planned = sources.from_trace(read_trace(opened, file, bad, names, timed))
    size = os.fstat(opened.fileno()).st_size if opened.seekable() else 0

    def fraction() -> float | None:
        # A small file is read whole at once, and then has no position worth showing.
        done = os.lseek(opened.fileno(), 0, os.SEEK_CUR) if size and not opened.closed else size
        return done / size if done < size else None

    return sources.lazily(planned), bad.check, fraction


async def _with_progress(
    test: "LoadTest", plan: "AsyncIterator[Planned]", fraction: Callable[[], float | None]
) -> None:
    import asyncio
    import signal
    from contextlib import suppress

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    running = asyncio.create_task(test.run(plan))
    asyncio.get_running_loop().add_signal_handler(signal.SIGINT, running.cancel)
    console = Console(stderr=True)
    columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
    with Progress(
        *columns, console=console, transient=True, auto_refresh=False, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=None)
        while not (await asyncio.wait([running], timeout=0.5))[0]:
            done, text = fraction(), f"{test.sent:,} sent, {test.answered:,} answered"
            bar.update(task, total=done and 1, completed=done, description=text, refresh=True)
    with suppress(asyncio.CancelledError):
        await running


def _print_summary(summary: dict[str, Any]) -> None:
    trips = [
        f"{summary[key]:,.1f} ms" if key in summary else "unknown" for key in ("p50_ms", "p99_ms", "max_ms")
    ]
    row = [
        f"{summary['sent']:,}",
        f"{summary['rate']:,.0f}/s",
        *trips,
        summary["unanswered"],
        summary["duplicates"],
    ]
    print_table(("Sent", "Rate", "p50", "p99", "max", "Unanswered", "Duplicates"), [row])
    shares = [(model, f"{share:.1%}") for model, share in summary["model_shares"].items()]
    others = [
        (f"(refused: {reason})", f"{n / summary['answered']:.1%}")
        for reason, n in summary["refusals"].items()
    ]
    print_table(("Model", "Share"), shares + others)


def _broken_thresholds(summary: dict[str, Any], given: dict[str, Any]) -> Iterator[str]:
    for name in ("p50_ms", "p99_ms", "unanswered", "duplicates"):
        if (limit := given[f"max_{name}"]) is not None and summary.get(name, float("inf")) > limit:
            yield f"{name} is {summary.get(name, 'unknown')}, and --max-{name.replace('_', '-')} is {limit}."
    if given["min_rate"] is not None and summary["rate"] < given["min_rate"]:
        yield f"rate is {summary['rate']}, and --min-rate is {given['min_rate']}."
    if not summary["answered"]:
        yield "Nothing was answered. Is a worker running with this --topic-prefix?"
    elif not {"selected", "running"} & summary["statuses"].keys():
        yield f"Every request was refused: {', '.join(summary['refusals'])}."
