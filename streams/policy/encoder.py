"""Sentence embeddings through ONNX Runtime. Its packages are an extra, imported only when an encoder is made."""

import hashlib
import re
import threading
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from selector.model.bounded import BoundedDict
from selector.model.resources import DEFAULT_ENCODER as DEFAULT_ENCODER
from selector.trained.arrays import unit_length
from streams.policy.windows import windows

CACHE_ENTRIES = 10_000
_MODEL_FILES = ("onnx/model.onnx", "model.onnx")
_TOKENIZER_FILES = ("tokenizer.json",)
_MAX_TOKENS = 512
# Far more than a token takes in practice, so the cut spares the tokenizer a megabyte and changes no embedding.
_CHARACTERS_PER_TOKEN = 32
# Larger batches fall out of the processor's cache and are no faster.
_BATCH_TOKENS = 1024


class EncoderUnavailable(Exception):
    """Its text names the cause."""


def missing_extra() -> str | None:
    if all(find_spec(name) for name in ("onnxruntime", "tokenizers", "huggingface_hub")):
        return None
    return "Encoding text needs the encoder extra: pip install 'route-selector[encoder]'"


class Encoder:
    """The mean of a model's token vectors, at unit length. Threads may share one."""

    def __init__(self, name_or_folder: str) -> None:
        if problem := missing_extra():
            raise EncoderUnavailable(problem)
        self.name = name_or_folder
        self._cache: BoundedDict[bytes, NDArray[np.float32]] = BoundedDict(CACHE_ENTRIES)
        self._lock = threading.Lock()
        model, tokenizer = (_find(name_or_folder, names) for names in (_MODEL_FILES, _TOKENIZER_FILES))
        try:
            with model.open("rb") as file:
                self.digest = "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
            self._session = _session(model)
            self._tokenizer, self._max_tokens = _tokenizer(tokenizer)
            self._max_characters = self._max_tokens * _CHARACTERS_PER_TOKEN
            self.dimension = int(self._run(self._tokenizer.encode_batch(["a"])).shape[1])
        except Exception as error:  # neither library has a narrower base class
            raise EncoderUnavailable(
                f"Cannot load the encoder {name_or_folder}: {_first_line(error)}"
            ) from None

    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """A row for each text."""
        cut = [text[: self._max_characters] for text in texts]
        keys = [hashlib.blake2b(text.encode(), digest_size=16).digest() for text in cut]
        with self._lock:
            found = {key: self._cache[key] for key in keys if key in self._cache}
        if new := {key: text for key, text in zip(keys, cut, strict=True) if key not in found}:
            found.update(zip(new, self._embed(list(new.values())), strict=True))
        with self._lock:
            for key, row in found.items():
                self._cache.put_last(key, row)
        return np.array([found[key] for key in keys], np.float32).reshape(len(keys), self.dimension)

    def windows(self, text: str) -> list[str]:
        return windows(text, self._count_tokens, self._max_tokens, self._max_characters)

    def _count_tokens(self, text: str) -> int:
        return len(self._tokenizer.encode_batch([text])[0].ids)

    def _embed(self, texts: list[str]) -> list[NDArray[np.float32]]:
        encodings = self._tokenizer.encode_batch(texts)
        # A batch is padded to its longest text, so texts of like length go together.
        waiting = sorted(range(len(texts)), key=lambda at: -len(encodings[at].ids))
        rows = {}
        while waiting:
            count = max(1, _BATCH_TOKENS // max(1, len(encodings[waiting[0]].ids)))
            batch, waiting = waiting[:count], waiting[count:]
            for at, row in zip(batch, self._run([encodings[at] for at in batch]), strict=True):
                rows[at] = row.copy()  # a view in the cache would keep its whole batch alive
        return [rows[at] for at in range(len(texts))]

    def _run(self, encodings: Sequence[Any]) -> NDArray[np.float32]:
        tokens = [each.ids for each in encodings]
        ids = np.zeros((len(tokens), max(1, *map(len, tokens))), np.int64)
        mask = np.zeros_like(ids)
        for row, each in enumerate(tokens):
            ids[row, : len(each)], mask[row, : len(each)] = each, 1
        offered = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        feed = {each.name: offered[each.name] for each in self._session.get_inputs() if each.name in offered}
        vectors = self._session.run(None, feed)[0]
        # A model with a vector for each text has pooled already. The sum has the direction of the mean.
        return unit_length(
            vectors if vectors.ndim == 2 else (vectors * mask[:, :, None].astype(np.float32)).sum(axis=1)
        )


def _session(model: Path) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # its failures reach us as exceptions
    # Idle threads would otherwise spin, on cores that the worker needs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])


def _tokenizer(path: Path) -> tuple[Any, int]:
    from tokenizers import Tokenizer

    # Both generations of the library must work, since LiteLLM pins the older. They share the file's terms.
    document = orjson.loads(path.read_bytes())
    max_tokens = min((document.get("truncation") or {}).get("max_length", _MAX_TOKENS), _MAX_TOKENS)
    limit = {"direction": "Right", "max_length": max_tokens, "strategy": "LongestFirst", "stride": 0}
    tokenizer = Tokenizer.from_str(orjson.dumps(document | {"truncation": limit, "padding": None}).decode())
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer, max_tokens


def _find(name_or_folder: str, names: Sequence[str]) -> Path:
    """The first of these files that the model has."""
    try:
        if (folder := Path(name_or_folder)).is_dir():
            for name in names:
                if (folder / name).is_file():
                    return folder / name
            raise EncoderUnavailable(f"The encoder folder {folder} has no {' or '.join(names)}.")
    except OSError as error:
        raise EncoderUnavailable(f"Cannot read the encoder {name_or_folder}: {error.strerror}.") from None
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name_or_folder):
        raise EncoderUnavailable(
            f"The encoder {name_or_folder} is neither a folder nor a hub name such as {DEFAULT_ENCODER}."
        )
    return _from_hub(name_or_folder, names)


def _from_hub(repository: str, names: Sequence[str]) -> Path:
    from huggingface_hub import hf_hub_download

    problems = []
    # A copy on disk comes first: a restart needs no network, and does not pick up a changed model.
    for is_local in (True, False):
        for name in names:
            try:
                return Path(hf_hub_download(repository, name, local_files_only=is_local))
            except Exception as error:  # the HTTP library's errors pass through, and it differs by version
                if not is_local:
                    problems.append(_first_line(error))
    raise EncoderUnavailable(
        f"The encoder {repository} is not a folder here, and its {names[0]} cannot be downloaded: {problems[0]}"
    )


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__
