"""Sends the lines that are still to do, and writes each one's answer.

With a state file, the order of writes makes any crash safe. A line is in the state before it is sent. The output is
on disk before the state forgets a line or moves its offsets. A later run reads the topics from those offsets, and
sends again, under the same id, only the lines for which it finds no decision.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import orjson
from aiokafka.errors import KafkaError, MessageSizeTooLargeError

from streams.errors import BadInput, Failure
from streams.kafka.cluster import Cluster
from streams.kafka.records import is_transient
from streams.rights import missing_right
from streams.tools.batch import answers
from streams.tools.batch.answers import Answer, count_of
from streams.tools.batch.lines import BadLine, Line, RequestOptions, request_bytes
from streams.tools.batch.output import Output
from streams.tools.batch.plan import Plan
from streams.tools.batch.reader import KINDS, AnswerReader
from streams.tools.batch.state import Sent, State
from streams.tools.batch.window import Window

log = logging.getLogger(__name__)

_SAVE_GAP_S = 0.05
_LOOK_S = 2.0
_NO_RUNNER_S = 60.0
_UNDECIDED_S = 5.0
_PREVIEW_S = 10.0
_MAX_BLOCKS_SHOWN = 5
# A call that starts just before its deadline may still take this long, with its fallbacks.
_LATE_RESULT_S = 3600.0
_LINES_AT_A_TIME = 200


@dataclass
class _Open:
    sent: Sent
    line: Line | None = None  # kept until it is accepted, in case it must be sent again
    slot: tuple[int, int] | None = None  # its partition and size in the window
    sent_s: float | None = None


class Exchange:
    """Owns the lines that are under way. Without `save`, the broker is the embedded one and nothing outlives the run."""

    def __init__(
        self,
        cluster: Cluster,
        plan: Plan,
        output: Output,
        options: RequestOptions,
        max_lines: int,
        state: State,
        save: Callable[[State], None] | None,
    ) -> None:
        self._cluster, self._plan, self._output, self._options = cluster, plan, output, options
        self._state, self._save = state, save
        self._window = Window(max_lines, is_embedded=save is None)
        self._open = {request_id: _Open(sent) for request_id, sent in plan.sent.items()}
        self._earlier_ids = {sent.custom_id: request_id for request_id, sent in plan.sent.items()}
        self._to_send: list[str] = []
        self._to_send_again: list[str] = []
        self._changed = asyncio.Event()
        self._reader = AnswerReader(cluster, self._cannot_read)
        self._problem: Failure | None = None
        self._kafka_problem: str | None = None
        self._no_runner_since_s: float | None = None
        self._is_catching_up = bool(self._open)
        self._last_line: Line | None = None
        self._preview_id, self._preview_due_s = (
            f"batch_preview_{secrets.token_hex(8)}",
            time.monotonic() + _PREVIEW_S,
        )
        self._blocks: str | None = None
        self.finished = 0  # bad lines and answers that were already waiting say nothing of the pace

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self._reader)
            # A retry may write a request twice, and the worker recognises the repeat.
            producer = self._cluster.plain_producer(max_request_size=2**21)
            self._producer = await stack.enter_async_context(producer)
            if self._open:
                await self._go_back()
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            self._write_state()
        finally:
            closing = asyncio.ensure_future(self._stack.aclose())
            await asyncio.wait([closing], timeout=_LOOK_S)  # it would never end without a broker

    @property
    def under_way(self) -> int:
        return len(self._open)

    async def _go_back(self) -> None:
        ends, topic = self._reader.offsets("results"), self._cluster.topic("results")
        if any(offset > ends.get(each, 0) for each, offset in self._state.offsets.get("results", {}).items()):
            raise BadInput(
                f"{topic} has been made anew since {count_of(len(self._open))} were sent, so their answers are gone."
                " Remove the state file beside the output to send them again."
            )
        for each in self._open.values():
            if each.sent.is_accepted:
                each.slot = each.sent.partition, 0
                self._window.take(*each.slot)
        is_whole = await self._reader.go_back("results", self._state.offsets.get("results", {}))
        if not all(each.sent.is_accepted for each in self._open.values()):
            await self._reader.go_back("decisions", self._state.offsets.get("decisions", {}))
        if not is_whole:
            log.warning(
                "%s has dropped records since the last run. A line whose answer was among them ends as no_result"
                " an hour after its deadline. To send such lines at once, remove the state file beside the output.",
                topic,
            )

    async def read(self) -> None:
        """Until it is cancelled."""
        async for records in self._reader.batches():
            self._kafka_problem = None
            for record in records:
                # Others' records are many, and their keys tell them from ours without parsing.
                # A result that was too large may have none.
                if not record.key or self._is_awaited(record.key.decode("latin-1")):
                    self.take(record.value or b"")

    def take(self, value: bytes) -> None:
        """A decision or a result. A repeated one is ignored."""
        try:
            event = orjson.loads(value)
            if not self._is_awaited(request_id := event.get("request_id")):
                return
            if request_id == self._preview_id:
                self._blocks = _blocks_in(event)
                return
            sent = self._open[request_id].sent
            if event["type"] != "result":
                return self._take_decision(request_id, event)
            answer = answers.of_result(event, sent.custom_id, sent.line)
        except (ValueError, KeyError, TypeError, AttributeError):
            return  # neither a decision nor a result
        self._finish(request_id, answer)

    def _is_awaited(self, request_id: str) -> bool:
        return request_id in self._open or request_id == self._preview_id

    def _take_decision(self, request_id: str, decision: dict[str, Any]) -> None:
        opened = self._open[request_id]
        if opened.sent.is_accepted:
            return
        if decision["status"] == "running" or decision["reason"] == "duplicate_request":
            opened.sent.is_accepted, opened.line, self._no_runner_since_s = True, None, None
            self._changed.set()
        elif decision["reason"] == "no_runner":
            self._no_runner_since_s = self._no_runner_since_s or (opened.line and time.monotonic())
            self._replace_id(request_id)
        elif decision["status"] == "selected" and "response" not in decision:
            self._problem = Failure("A worker chose a model and made no call. It is too old for `execute`.")
            self._fail(request_id, "not_executed", str(self._problem))
        else:
            self._fail(request_id, decision["reason"], decision["message"])

    def _replace_id(self, request_id: str) -> None:
        """A refused id would only be refused again."""
        opened = self._open.pop(request_id)
        if opened.line:
            opened.sent_s = None
            self._open[new_id := answers.new_id(opened.line.digest)] = opened
            self._to_send_again.append(new_id)

    def _fail(self, request_id: str, code: str, message: str) -> None:
        sent = self._open[request_id].sent
        answer = answers.of_error(request_id, sent.custom_id, sent.line, code, message)
        if sent.is_accepted:
            del answer["selector"]["cost"]  # a call may have been made
        self._finish(request_id, answer)

    def _finish(self, request_id: str, answer: Answer) -> None:
        self._write(answer)
        opened = self._open.pop(request_id)
        self._plan.finish(opened.sent.custom_id)
        self.finished += not self._is_catching_up
        self._preview_due_s, self._blocks = time.monotonic() + _PREVIEW_S, None
        if opened.slot:
            self._window.release(*opened.slot)
        self._changed.set()

    def _write(self, answer: Answer) -> None:
        try:
            self._output.append(answer)
        except Failure:
            self._save = self._save and (
                lambda _: None
            )  # the reader's offsets are now past an unwritten answer
            raise
        self._plan.tally.add(answer)

    def _cannot_read(self, topic: str, problem: str) -> None:
        self._problem = Failure(problem)

    async def _catch_up(self) -> None:
        """Returns once all that the topics now hold has been read."""
        ends = await self._reader.ends()
        while self._open and not await self._reader.has_reached(ends):
            await asyncio.sleep(0.05)

    async def send(self) -> None:
        """Returns once every line has its answer."""
        if self._is_catching_up:
            await self._catch_up()
            self._is_catching_up = False
        for count, line in enumerate(self._plan.lines(), 1):
            if isinstance(line, BadLine):
                self._write(answers.of_bad_line(line))
            elif line:
                await self._admit(line)
            if count % _LINES_AT_A_TIME == 0:
                await self._flush()
                await asyncio.sleep(0)
        await self._flush()
        while self._open:
            await self._wait_for_change()

    async def _admit(self, line: Line) -> None:
        earlier_id, size = self._earlier_ids.get(line.custom_id), len(line.params)
        self._last_line = line
        while True:
            earlier = self._open.get(earlier_id or "")
            if earlier.sent.is_accepted if earlier else earlier_id and self._plan.is_finished(line.custom_id):
                return
            partitions = self._reader.partition_counts[self._cluster.topic("requests")]
            partition = self._window.partition_for(size, partitions)
            if partition is not None and not self._no_runner_since_s:
                break
            if self._to_send:
                await self._flush()
            else:
                await self._wait_for_change()
                await asyncio.sleep(_SAVE_GAP_S if self._save else 0)  # so that one save covers many lines
        request_id = answers.new_id(line.digest)
        if earlier and earlier_id:
            request_id, partition = earlier_id, earlier.sent.partition
        self._window.take(partition, size)
        sent = Sent(custom_id=line.custom_id, line=line.number, partition=partition, expires_s=0)
        self._open[request_id] = _Open(sent, line, (partition, size))
        self._to_send.append(request_id)

    async def _wait_for_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    async def _flush(self) -> None:
        request_ids, self._to_send = self._to_send, []
        if request_ids:
            await self._produce(request_ids)

    async def _produce(self, request_ids: list[str]) -> None:
        for request_id in request_ids:
            if opened := self._open.get(request_id):
                opened.sent.expires_s = time.time() + self._options.deadline_s
        self._write_state()
        topic = self._cluster.topic("requests")
        for request_id in request_ids:
            if not ((opened := self._open.get(request_id)) and opened.line and opened.slot):
                continue  # a decision has come meanwhile
            value, opened.sent_s = request_bytes(opened.line, request_id, self._options), time.monotonic()
            try:
                written = await self._producer.send(topic, value, request_id.encode(), opened.slot[0])
                written.add_done_callback(partial(self._written, request_id))
            except KafkaError as error:
                self._not_written(request_id, error)

    def _written(self, request_id: str, written: asyncio.Future[Any]) -> None:
        if not written.cancelled() and (error := written.exception()):
            self._not_written(request_id, error)

    def _not_written(self, request_id: str, error: BaseException) -> None:
        if is_transient(error):
            self._kafka_problem = f"Kafka at {self._cluster.broker} fails with {type(error).__name__}."
            self._to_send_again.append(request_id)
        elif isinstance(error, MessageSizeTooLargeError) and request_id in self._open:
            try:
                self._fail(request_id, "too_large", "The requests topic refused a record this large.")
            except Failure as problem:
                self._problem = problem
        else:
            cause = missing_right(error, "WRITE") or f"Kafka failed with {type(error).__name__}."
            self._problem = Failure(cause)

    def _write_state(self) -> None:
        if self._save:
            self._output.sync()
            self._state.sent = {request_id: each.sent for request_id, each in self._open.items()}
            self._state.offsets = {kind: self._reader.offsets(kind) for kind in KINDS}
            self._save(self._state)

    async def watch(self) -> None:
        """Sends lines again and gives up on overdue ones, until it is cancelled or raises what should end the run."""
        while True:
            await asyncio.sleep(_LOOK_S)
            if self._problem:
                raise self._problem
            waited_s = time.monotonic() - (self._no_runner_since_s or time.monotonic())
            if waited_s > min(_NO_RUNNER_S, self._options.deadline_s):
                raise Failure("No job runner is up. Start `selector jobs`, or a worker without --no-jobs.")
            request_ids, self._to_send_again = self._to_send_again, []
            await self._produce(request_ids)  # which also saves the state
            if not request_ids and not any(each.line for each in self._open.values()):
                self._no_runner_since_s = (
                    None  # the lines that were waiting for one have ended in another way
                )
                self._changed.set()
            with suppress(KafkaError):
                await self._give_up_on_overdue()
                await self._ask_for_preview()

    async def _ask_for_preview(self) -> None:
        """While nothing finishes, a preview of one line shows what the worker is waiting for. It makes no call."""
        are_accepted = all(each.sent.is_accepted for each in self._open.values())
        if self._last_line and are_accepted and time.monotonic() > self._preview_due_s:
            self._preview_due_s = time.monotonic() + _PREVIEW_S
            value = request_bytes(self._last_line, self._preview_id, self._options, is_preview=True)
            await self._producer.send_and_wait(
                self._cluster.topic("requests"), value, self._preview_id.encode()
            )

    async def _give_up_on_overdue(self) -> None:
        before_s = time.time() - _LATE_RESULT_S
        overdue = [
            request_id
            for request_id, each in self._open.items()
            if (each.sent.is_accepted or each.sent_s) and each.sent.expires_s < before_s
        ]
        if overdue:
            await self._catch_up()
            for request_id in filter(self._open.__contains__, overdue):
                self._fail(request_id, "no_result", "No result had come an hour after the deadline.")

    def hold_up(self) -> str:
        """The likeliest reason why no line is finishing."""
        if self._kafka_problem:
            return self._kafka_problem
        if self._is_catching_up:
            return "The topics are being read from where the last run stopped."
        if self._no_runner_since_s:
            return "No job runner is up."
        before_s = time.monotonic() - _UNDECIDED_S
        if late := sum(bool(e.line and e.sent_s and e.sent_s < before_s) for e in self._open.values()):
            topic = self._cluster.topic("requests")
            return f"No worker has read {count_of(late)}. Is one running on {topic}, and is Kafka up?"
        return self._blocks or "The lines under way wait for a runner, for capacity or for a model's reply."


def _blocks_in(preview: dict[str, Any]) -> str | None:
    if blocked := list(preview.get("rejected_deployments", {}).items())[:_MAX_BLOCKS_SHOWN]:
        named = "; ".join(f"{label} ({', '.join(reasons)})" for label, reasons in blocked)
        return f"These deployments take no call now: {named}."
    return preview["message"] if preview["status"] == "unavailable" else None
