"""The life of one run: check the files, send and collect until the end or a signal, and sum up."""

import asyncio
import logging
import signal
import time
from collections.abc import Coroutine
from contextlib import AsyncExitStack, ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console

from selector import Policy
from streams.errors import BadInput
from streams.kafka.topics import connect
from streams.loop import run_loop
from streams.tasks import cancel_until_done
from streams.tools.batch.answers import count_of, may_pass
from streams.tools.batch.embedded import Embedded, embedded
from streams.tools.batch.exchange import Exchange
from streams.tools.batch.output import Output
from streams.tools.batch.pause import pause_s
from streams.tools.batch.plan import Plan
from streams.tools.batch.progress import duration, failure_lines, show_progress
from streams.tools.batch.settings import SOME_FAILED, BatchSettings
from streams.tools.batch.state import State, read_state, state_path, write_state

_SLOW_TO_READ_BYTES = 50_000_000


def run_batch(settings: BatchSettings) -> int:
    """Returns the exit status."""
    logging.getLogger("streams").setLevel(logging.WARNING)
    console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
    policy, path = None if settings.cluster else settings.read_policy(), settings.checked_output()
    assert path
    with ExitStack() as stack:
        is_new = not path.exists()
        output = stack.enter_context(closing(Output(path)))
        if is_new:
            stack.callback(_remove_if_empty, path)
        state = read_state(state_path(path))
        if settings.source.is_file() and settings.source.stat().st_size > _SLOW_TO_READ_BYTES:
            console.print(f"Checking {settings.source}.")
        sent = state.sent if state else {}
        plan = stack.enter_context(
            closing(Plan(settings.source, path, sent, settings.retry, settings.redo_changed))
        )
        run = _Run(settings, policy, plan, output, state if plan.sent else None, console)
        try:
            run_loop(run.run())
        finally:
            if run.has_started:
                run.sum_up()
        return 128 + run.signals[0] if plan.tally.left else SOME_FAILED if plan.tally.failed else 0


def _remove_if_empty(path: Path) -> None:
    if path.exists() and not path.stat().st_size:
        path.unlink()


class _Run:
    def __init__(
        self,
        settings: BatchSettings,
        policy: Policy | None,
        plan: Plan,
        output: Output,
        earlier: State | None,
        console: Console,
    ) -> None:
        self._settings, self._policy, self._plan, self._output = settings, policy, plan, output
        self._earlier, self._console = earlier, console
        self._exchange: Exchange | None = None
        self._signalled = asyncio.Event()
        self._background: list[asyncio.Task[None]] = []
        self.signals: list[int] = []
        self.has_started = False

    async def run(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal, number)
        settings, plan, state = self._settings, self._plan, await self._state()
        written_s = self._output.path.stat().st_mtime  # before a rewrite changes it
        if plan.needs_rewrite:
            self._output.keep_only(plan.keeps)
        self._console.print(plan.describe())
        if not plan.tally.left:
            self.has_started = True
            return write_state(state_path(self._output.path), state.model_copy(update={"sent": {}}))
        async with AsyncExitStack() as stack:
            own, cluster = None, settings.cluster
            if cluster is None:
                assert self._policy and settings.config
                if not await self._wait_for_limits(self._policy, written_s):
                    return
                starting = embedded(self._policy, settings.config, settings.catalogs, settings.window)
                cluster = (own := await stack.enter_async_context(starting)).cluster
                self._start(stack, own.watch())
                if not await self._unless_signalled(own.wait_until_ready()):
                    return
            save = None if own else partial(write_state, state_path(self._output.path))
            exchange = Exchange(cluster, plan, self._output, settings.request, settings.window, state, save)
            self._exchange, self.has_started = await stack.enter_async_context(exchange), True
            self._start(stack, exchange.read())
            if own:
                self._start(stack, own.read_results(exchange.take))
            self._start(
                stack, show_progress(self._console, plan.tally, lambda: exchange.finished, self._hold_up)
            )
            try:
                await self._unless_signalled(exchange.send(), exchange.watch())
            finally:
                if own and exchange.under_way and not any(task.done() for task in self._background):
                    await self._drain(own)
        self._output.sync()

    async def _wait_for_limits(self, policy: Policy, written_s: float) -> bool:
        """False if a signal ended the wait."""
        wait_s = pause_s(policy, self._settings.request.tenant, self._plan, time.time() - written_s)
        if not wait_s:
            return True
        self._console.print(
            f"Waiting {duration(wait_s)}, until the last run's calls no longer count against rpm and tpm."
        )
        return await self._unless_signalled(asyncio.sleep(wait_s))

    async def _state(self) -> State:
        """Refuses to go on anywhere but where the lines under way will be answered."""
        cluster, earlier, cluster_id = self._settings.cluster, self._earlier, None
        if cluster:
            async with connect(cluster) as admin:
                cluster_id = (await admin.describe_cluster()).get("cluster_id")
        broker, prefix = (cluster.broker, cluster.prefix) if cluster else ("", "")
        if earlier and (earlier.cluster_id, earlier.topic_prefix) != (cluster_id, prefix):
            raise BadInput(
                f"An earlier run left {count_of(len(self._plan.sent))} under way on another Kafka or other topics. Give"
                f" --broker {earlier.broker} --topic-prefix {earlier.topic_prefix} to collect the answers, or remove"
                f" {state_path(self._output.path)} to send and pay for those lines again."
            )
        return earlier or State(
            broker=broker, cluster_id=cluster_id, topic_prefix=prefix, offsets={}, sent={}
        )

    def _on_signal(self, number: int) -> None:
        self.signals.append(number)
        self._signalled.set()

    def _start(self, stack: AsyncExitStack, work: Coroutine[Any, Any, None]) -> None:
        self._background.append(task := asyncio.create_task(work))
        stack.push_async_callback(_cancel, [task])

    async def _unless_signalled(self, *work: Coroutine[Any, Any, None]) -> bool:
        """Until the first of these ends. Raises what ended a background task."""
        tasks: list[asyncio.Task[Any]] = [
            asyncio.create_task(each) for each in (*work, self._signalled.wait())
        ]
        ended, _ = await asyncio.wait([*tasks, *self._background], return_when=asyncio.FIRST_COMPLETED)
        await _cancel(tasks)
        for task in ended:
            task.result()
        return tasks[-1] not in ended

    async def _drain(self, own: Embedded) -> None:
        if len(self.signals) < 2:
            self._signalled.clear()
            again = "A second Ctrl-C" if signal.SIGINT in self.signals else "Ctrl-C"
            self._console.print(
                f"Waiting for the calls under way. {again} leaves at once, and loses their answers."
            )
            await self._unless_signalled(own.drain())

    def _hold_up(self) -> str:
        assert self._exchange
        return self._exchange.hold_up()

    def sum_up(self) -> None:
        tally, say = self._plan.tally, self._console.print
        left = f", {tally.left:,} left" if tally.left else ""
        say(
            f"{tally.answered:,} of {count_of(tally.total)} answered in {self._settings.output},"
            f" {tally.failed:,} failed{left}. Spent {tally.spend}."
        )
        for line in failure_lines(tally):
            say(line)
        if tally.cut_off:
            say(
                f"A limit of tokens cut off {count_of(tally.cut_off, 'answer')}. To pay for longer ones, raise"
                " max_tokens in those lines and give --redo-changed."
            )
        if tally.left and self._settings.cluster and self._exchange and self._exchange.under_way:
            say(
                f"Kafka still has {count_of(self._exchange.under_way)}. Run the same command to collect and go on."
            )
        elif tally.left:
            say("Run the same command to go on.")
        elif any(map(may_pass, tally.failures)):
            say("Once the cause is mended, the same command tries the failed lines again.")


async def _cancel(tasks: list[asyncio.Task[Any]]) -> None:
    for task in tasks:
        cancel_until_done(task)
    await asyncio.gather(*tasks, return_exceptions=True)
