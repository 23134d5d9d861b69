"""The output file. It is the one record of which lines are finished."""

import fcntl
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import orjson

from streams.errors import BadInput, Failure
from streams.tools.batch.answers import ID_PATTERN, ID_START, Answer, is_answer

_LINE_START = re.compile(f'{{"id":"{ID_PATTERN}'.encode())
_SAMPLE_STARTS = [f'{{"id":"{ID_START}{end}'.encode() for end in (f"{0:016}_{0:016}", "line_1")]
_MAX_LINE_BYTES = 16 * 2**20


def read_answers(path: Path) -> Iterator[tuple[bytes, Answer | None]]:
    """Each line with what it says: None if it is blank, or the last and cut short. Refuses any other file."""
    if not path.exists():
        return
    try:
        with path.open("rb") as file:
            for number, raw in enumerate(iter(lambda: file.readline(_MAX_LINE_BYTES), b""), 1):
                text = raw.removeprefix(b"\xef\xbb\xbf").strip()
                try:
                    value = orjson.loads(text)
                except ValueError:
                    value = None
                if is_answer(value):
                    yield raw, value
                elif not text or (not raw.endswith(b"\n") and _is_torn(text) and not file.peek(1)):
                    yield raw, None
                else:
                    raise BadInput(
                        f"Line {number} of {path} was not written by `selector batch`, so the file is left as it is."
                        " Choose another output, or remove that line."
                    )
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None


def _is_torn(text: bytes) -> bool:
    """Whether it could go on to be one of our lines."""
    return any(_LINE_START.match(text + sample[len(text) :]) for sample in _SAMPLE_STARTS)


class Output:
    """Owns the open file and its lock, which keeps a second run from paying for the same lines."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._file = _locked(path)
        except BlockingIOError:
            raise BadInput(f"Another `selector batch` is writing {path}.") from None
        except OSError as error:
            raise BadInput(f"Cannot write {path}: {error.strerror}.") from None

    def keep_only(self, is_kept: Callable[[int], bool]) -> None:
        """Keep the lines whose index passes. The old file stays until the new one is whole."""
        partial = self.path.with_name(f".{self.path.name}.partial")
        with self._writing():
            partial.unlink(missing_ok=True)
            file = _locked(partial)
            try:
                shutil.copymode(self.path, partial)
                with self.path.open("rb") as old:
                    for index, raw in enumerate(old):
                        if is_kept(index):
                            _write_all(file, raw.rstrip(b"\r\n") + b"\n")
                os.fsync(file.fileno())
                partial.replace(self.path)
            except BaseException:
                file.close()
                partial.unlink(missing_ok=True)
                raise
        self._file.close()
        self._file = file

    def append(self, answer: Answer) -> None:
        with self._writing():
            _write_all(self._file, orjson.dumps(answer, option=orjson.OPT_APPEND_NEWLINE))

    def sync(self) -> None:
        with self._writing():
            os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Failure(f"Cannot write {self.path}: {error.strerror}.") from None


def _write_all(file: BinaryIO, data: bytes) -> None:
    while data:
        data = data[file.write(data) :]


def _locked(path: Path) -> BinaryIO:
    file = path.open("ab", buffering=0)  # unbuffered, so that a kill loses no answer that has come
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
            raise BlockingIOError  # the lock's holder has just replaced the file
    except OSError:
        file.close()
        raise
    return file
