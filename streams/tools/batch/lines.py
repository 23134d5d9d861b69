"""Reads the input file, one line at a time."""

import codecs
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from selector.model.json_text import read_json
from streams.errors import BadInput
from streams.providers.apis import APIS

# A request that becomes a job may have 800,000 bytes, and this leaves room for its other fields.
MAX_BODY_BYTES = 798_000
# Far more, because a writer may spell each character as an escape, which the request does not.
MAX_LINE_CHARS = 8 * 2**20
MAX_ID_CHARS = 512
_API_BY_URL = {f"/v1{api.path}": api.name for api in APIS}
_NOT_PARAMS = ("model", "stream", "stream_options")
_OTHER_FILES = {b"\x1f\x8b": "gzip", b"PK\x03\x04": "zip", b"PAR1": "Parquet"}


class Line(NamedTuple):
    number: int
    custom_id: str
    digest: str  # of what is asked, however the line spells it
    api: str
    model: str | None
    params: bytes  # JSON


class BadLine(NamedTuple):
    number: int
    custom_id: str | None
    code: str
    problem: str  # follows the words "Line N"


class RequestOptions(NamedTuple):
    tenant: str | None
    route: str | None
    model: str | None  # in place of each line's
    deadline_s: float


def request_bytes(line: Line, request_id: str, options: RequestOptions, is_preview: bool = False) -> bytes:
    fields = {
        "request_id": request_id,
        "execute": True,
        "preview": is_preview or None,
        "api": line.api,
        "model": options.model or (None if options.route else line.model),
        "route": options.route,
        "tenant": options.tenant,
        "deadline_ms": options.deadline_s * 1000,
        "params": orjson.Fragment(line.params),
    }
    return orjson.dumps({name: value for name, value in fields.items() if value is not None})


def read_lines(path: Path) -> Iterator[Line | BadLine]:
    """Blank lines are counted and left out. Repeated ids are not noticed here."""
    try:
        with path.open(encoding=_encoding_of(path), errors="surrogateescape") as file:
            number = 0
            while text := file.readline(MAX_LINE_CHARS):
                number += 1
                if len(text) == MAX_LINE_CHARS and not text.endswith("\n"):
                    while (rest := file.readline(MAX_LINE_CHARS)) and not rest.endswith("\n"):
                        pass
                    yield BadLine(number, None, "too_large", f"has over {MAX_LINE_CHARS:,} characters.")
                # Files that were joined have a byte-order mark in the middle.
                elif text := text.lstrip("\ufeff").strip():
                    yield parse_line(number, text)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise BadInput(f"{path} begins as UTF-16 and does not go on so. Save it as UTF-8.") from None


def _encoding_of(path: Path) -> str:
    if path.exists() and not path.is_file():
        raise BadInput(f"{path} is not a plain file. The input is read twice, so save it to one first.")
    with path.open("rb") as file:
        start = file.read(4)
    for magic, kind in _OTHER_FILES.items():
        if start.startswith(magic):
            raise BadInput(f"{path} is a {kind} file. It should be JSONL: one JSON object on each line.")
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if b"\0" in start:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return "utf-8"


def parse_line(number: int, text: str) -> Line | BadLine:
    try:
        given = read_json(text.encode())
    except UnicodeError:
        return BadLine(number, None, "invalid_json", "is not UTF-8. Save the file as UTF-8.")
    except ValueError:
        given = None
    if not isinstance(given, dict):
        return BadLine(number, None, "invalid_json", "is not one whole JSON object.")
    custom_id = given.get("custom_id")
    if not (isinstance(custom_id, str) and 0 < len(custom_id) <= MAX_ID_CHARS):
        problem = f"needs a custom_id: a string of 1 to {MAX_ID_CHARS} characters."
        return BadLine(number, None, "invalid_custom_id", problem)
    if fault := _fault_of(given):
        return BadLine(number, custom_id, *fault)
    api, model = _API_BY_URL[given["url"]], given["body"].get("model")
    params = {name: value for name, value in given["body"].items() if name not in _NOT_PARAMS}
    try:
        # The call keeps the line's order of keys, which matters in a JSON schema.
        packed, in_order = (
            orjson.dumps(params),
            orjson.dumps([api, model, params], option=orjson.OPT_SORT_KEYS),
        )
    except orjson.JSONEncodeError:
        return BadLine(number, custom_id, "invalid_body", "has a body that is nested too deeply.")
    if len(packed) > MAX_BODY_BYTES:
        problem = f"has a body of {len(packed):,} bytes; the limit is {MAX_BODY_BYTES:,}."
        return BadLine(number, custom_id, "too_large", problem)
    return Line(number, custom_id, hashlib.sha256(in_order).hexdigest()[:16], api, model, packed)


def _fault_of(given: dict[str, Any]) -> tuple[str, str] | None:
    if not isinstance(url := given.get("url"), str) or url not in _API_BY_URL:
        return "invalid_url", f"needs a url that is one of {', '.join(_API_BY_URL)}."
    if str(given.get("method") or "POST").upper() != "POST":
        return "invalid_method", "has a method other than POST."
    if not isinstance(body := given.get("body"), dict):
        return "invalid_body", "needs a body that is a JSON object."
    if (model := body.get("model")) is not None and not (isinstance(model, str) and 0 < len(model) <= 256):
        return "invalid_body", "has a model that is not auto, a route's name or a model's name."
    return None
