"""Compares the input with what earlier runs left, and keeps on disk which lines are still to do."""

import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from streams.errors import BadInput, Failure
from streams.tools.batch.answers import Tally, count_of, digest_in, failure_of, may_pass, tokens_of
from streams.tools.batch.lines import BadLine, Line, read_lines
from streams.tools.batch.output import read_answers
from streams.tools.batch.state import Sent

Retry = Literal["passing", "all", "none"]

# An unnamed database is a temporary file that goes with the process, and holds only its cache in memory.
_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA cache_size = -1024;
CREATE TABLE lines (custom_id BLOB PRIMARY KEY, number INTEGER, digest TEXT, is_finished INTEGER) WITHOUT ROWID;
CREATE TABLE dropped (output_index INTEGER PRIMARY KEY);
"""


class Plan:
    """Owns the table of lines. Making it reads both files and changes neither.

    `sent` are the lines that an earlier run left under way, and `self.sent` those of them that are still wanted.
    """

    def __init__(
        self, source: Path, output: Path | None, sent: dict[str, Sent], retry: Retry, redo_changed: bool
    ) -> None:
        self.source, self.sent, self.tally = source, dict(sent), Tally()
        self.retried = self.changed = self.strangers = 0
        self.earlier_calls = self.earlier_tokens = 0
        self.needs_rewrite = False
        self._first_changed: tuple[int, str] | None = None
        self._last_number = 0
        self._is_related: bool | None = None  # None while no earlier line has been seen
        self._db = sqlite3.connect("")
        self._db.executescript(_SCHEMA)
        self._read_input()
        self._malformed = self.tally.total - self.count_to_call()
        if output:
            self._read_output(output, retry)
        self._check_sent()
        if self._first_changed and not redo_changed:
            number, custom_id = self._first_changed
            raise BadInput(
                f"{count_of(self.changed)} of {source} changed after being sent for {output}. The first is line"
                f" {number}, with the custom_id {custom_id!r}. Choose another output, or give --redo-changed to"
                " drop the old answers and pay for new ones."
            )
        if self._is_related is False:
            raise BadInput(f"{output} holds the answers of another input. Choose another output.")

    def _read_input(self) -> None:
        first_bad, good = None, 0
        for line in read_lines(self.source):
            self.tally.total += 1
            self._last_number = line.number
            if isinstance(line, Line):
                good += 1
                row = line.custom_id.encode(), line.number, line.digest
                self._db.execute("INSERT OR IGNORE INTO lines VALUES (?, ?, ?, 0)", row)
            else:
                first_bad = first_bad or line
        if not good:
            cause = f"Line {first_bad.number} {first_bad.problem}" if first_bad else "It is empty."
            raise BadInput(f"{self.source} has no line of OpenAI's Batch JSONL. {cause}")

    def _read_output(self, output: Path, retry: Retry) -> None:
        for index, (raw, answer) in enumerate(read_answers(output)):
            self.needs_rewrite |= not raw.endswith(b"\n")
            # The errors of bad lines are written anew by each run, since lines may have been mended or moved.
            if answer is None or (digest := digest_in(answer["id"])) is None:
                self._drop(index)
                continue
            self.sent.pop(answer["id"], None)
            self.earlier_calls += bool(answer.get("response") or "model" in answer["selector"])
            self.earlier_tokens += tokens_of(answer)
            row, failure = self._row(answer["custom_id"] or ""), failure_of(answer)
            self._count_match(row is not None)
            if row is None and failure is None:
                self.strangers += 1  # it was paid for, so it stays
            elif row is None:
                self._drop(index)
            elif row[1] != digest or row[2]:
                if failure is None and row[1] != digest:
                    self._note_change(row[0], answer["custom_id"])
                self._drop(index)
            elif failure and (retry == "all" or (retry == "passing" and may_pass(failure))):
                self.retried += 1
                self._drop(index)
            else:
                self.finish(answer["custom_id"])
                self.tally.add(answer)

    def _check_sent(self) -> None:
        for request_id, sent in list(self.sent.items()):
            self._count_match((row := self._row(sent.custom_id)) is not None)
            if row is None:
                del self.sent[request_id]
                continue
            sent.line = row[0]
            if row[1] != digest_in(request_id):
                self._note_change(row[0], sent.custom_id)
            if row[1] != digest_in(request_id) or row[2]:
                del self.sent[request_id]

    def _count_match(self, is_in_input: bool) -> None:
        self._is_related = self._is_related or is_in_input

    def _note_change(self, number: int, custom_id: str) -> None:
        self.changed += 1
        self._first_changed = min(self._first_changed or (number, custom_id), (number, custom_id))

    def _drop(self, output_index: int) -> None:
        self.needs_rewrite = True
        self._db.execute("INSERT INTO dropped VALUES (?)", [output_index])

    def _row(self, custom_id: str) -> tuple[int, str, int] | None:
        query = "SELECT number, digest, is_finished FROM lines WHERE custom_id = ?"
        row: tuple[int, str, int] | None = self._db.execute(query, [custom_id.encode()]).fetchone()
        return row

    def describe(self) -> str:
        counts = {
            "finished earlier": self.tally.total - self.tally.left,
            "under way": len(self.sent),
            "to try again": self.retried,
            "changed": self.changed,
            "malformed": self._malformed,
        }
        said = "".join(f", {count:,} {words}" for words, count in counts.items() if count)
        gone = f" The output keeps {count_of(self.strangers, 'answer')} whose line has gone." * bool(
            self.strangers
        )
        return f"{self.source} has {count_of(self.tally.total)}{said}.{gone}"

    def count_to_call(self) -> int:
        """The well-formed lines that are not finished."""
        return int(self._db.execute("SELECT count(*) FROM lines WHERE NOT is_finished").fetchone()[0])

    def keeps(self, output_index: int) -> bool:
        return not self._db.execute("SELECT 1 FROM dropped WHERE output_index = ?", [output_index]).fetchone()

    def finish(self, custom_id: str) -> None:
        self._db.execute("UPDATE lines SET is_finished = 1 WHERE custom_id = ?", [custom_id.encode()])

    def is_finished(self, custom_id: str) -> bool:
        return bool((row := self._row(custom_id)) and row[2])

    def lines(self) -> Iterator[Line | BadLine | None]:
        """Reads the input again. A finished line is None, so that the caller can pause in a long run of them."""
        count = 0
        for line in read_lines(self.source):
            if line.number > self._last_number:
                break  # added since, and left for the next run
            count += 1
            if isinstance(line, BadLine):
                yield line
            elif (row := self._row(line.custom_id)) and row[0] < line.number:
                # It has no custom_id, or whoever looks answers up by that could find this in place of the first.
                problem = f"repeats the custom_id {line.custom_id!r} of line {row[0]}."
                yield BadLine(line.number, None, "duplicate_custom_id", problem)
            elif row and row[:2] == (line.number, line.digest):
                yield None if row[2] else line
            else:
                raise Failure(f"{self.source} changed during the run, at line {line.number}.")
        if count != self.tally.total:
            raise Failure(f"{self.source} changed during the run.")

    def close(self) -> None:
        self._db.close()
