"""Shows how far a run is: a bar on a terminal, and elsewhere a line now and then."""

import asyncio
import time
from collections.abc import Callable

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

from streams.tools.batch.answers import Tally

_BAR_S = 0.25
_LINE_S = 10.0
_STALL_S = 15.0
_MAX_MESSAGE_CHARS = 300


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    minutes = round(seconds / 60)
    return f"{minutes} min" if minutes < 90 else f"{minutes // 60:,} h {minutes % 60} min"


def status_line(tally: Tally, finished: int, elapsed_s: float) -> str:
    """`finished` lines took `elapsed_s` in this run."""
    left = f"{duration(tally.left * elapsed_s / finished)} left" if finished else "time left unknown"
    return f"{tally.answered:,} of {tally.total:,} done, {tally.failed:,} failed, spent {tally.spend}, {left}"


def failure_lines(tally: Tally) -> list[str]:
    return [f"  {count:,} {_example(tally, reason)}" for reason, count in tally.failures.most_common()]


def _example(tally: Tally, reason: str) -> str:
    """A message can quote the input, whose control characters could forge a line."""
    text = f"{reason}: {tally.examples[reason][:_MAX_MESSAGE_CHARS]}"
    return "".join(each if each.isprintable() else " " for each in text)


async def show_progress(
    console: Console, tally: Tally, finished: Callable[[], int], hold_up: Callable[[], str]
) -> None:
    """Until it is cancelled. `finished` counts the lines of this run that tell its pace."""
    started_s = moved_s = printed_s = time.monotonic()
    left, said, reasons = tally.left, None, set(tally.failures)
    text = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=False))
    is_bar = console.is_terminal and not console.is_dumb_terminal
    bar = Progress(BarColumn(20), text, console=console, auto_refresh=False, transient=True)
    task = bar.add_task("", total=tally.total)
    try:
        if is_bar:
            bar.start()
        while True:
            now_s = time.monotonic()
            if tally.left != left:
                left, moved_s, said = tally.left, now_s, None
            for reason in tally.failures.keys() - reasons:
                console.print(f"A line failed with {_example(tally, reason)}")
                reasons.add(reason)
            is_stalled = now_s - moved_s > _STALL_S
            line = status_line(tally, 0 if is_stalled else finished(), now_s - started_s)
            if is_stalled and (why := hold_up()) != said:
                console.print(f"No line has finished for {duration(now_s - moved_s)}. {why}")
                said = why
            if is_bar:
                bar.update(task, completed=tally.total - left, description=line, refresh=True)
            elif now_s - printed_s >= _LINE_S:
                console.print(line)
                printed_s = now_s
            await asyncio.sleep(_BAR_S)
    finally:
        if is_bar:
            bar.stop()
