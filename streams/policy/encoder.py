"""Sentence embeddings through ONNX Runtime."""

import hashlib
import threading
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from selector.model.bounded import BoundedDict
from selector.model.resources import DEFAULT_ENCODER as DEFAULT_ENCODER
from selector.trained.arrays import unit_length
from streams.policy.model_files import GRAPHS, ModelFiles, ModelUnavailable, first_line
from streams.policy.onnx_model import OnnxModel
from streams.policy.onnx_model import missing_extra as missing_extra

CACHE_ENTRIES = 10_000
# Larger batches fall out of the processor's cache and are no faster.
_BATCH_TOKENS = 1024


EncoderUnavailable = ModelUnavailable


class Encoder:
    """The mean of a model's token vectors, at unit length. Threads may share one."""

    def __init__(self, name_or_folder: str) -> None:
        if problem := missing_extra():
            raise EncoderUnavailable(problem)
        self.name = name_or_folder
        self._cache: BoundedDict[bytes, NDArray[np.float32]] = BoundedDict(CACHE_ENTRIES)
        self._lock = threading.Lock()
        files = ModelFiles("encoder", name_or_folder)
        model, tokenizer = files.find(*GRAPHS), files.find("tokenizer.json")
        try:
            with model.open("rb") as file:
                self.digest = "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
            self._model = OnnxModel(model, tokenizer)
            self.dimension = int(self._run(self._model.tokens(["a"])).shape[1])
        except Exception as error:  # neither library has a narrower base class
            raise EncoderUnavailable(
                f"Cannot load the encoder {name_or_folder}: {first_line(error)}"
            ) from None

    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """A row for each text."""
        cut = [text[: self._model.max_characters] for text in texts]
        keys = [hashlib.blake2b(text.encode(errors="replace"), digest_size=16).digest() for text in cut]
        with self._lock:
            found = {key: self._cache[key] for key in keys if key in self._cache}
        if new := {key: text for key, text in zip(keys, cut, strict=True) if key not in found}:
            found.update(zip(new, self._embed(list(new.values())), strict=True))
        with self._lock:
            for key, row in found.items():
                self._cache.put_last(key, row)
        return np.array([found[key] for key in keys], np.float32).reshape(len(keys), self.dimension)

    def windows(self, text: str) -> list[str]:
        return self._model.windows(text)

    def _embed(self, texts: list[str]) -> list[NDArray[np.float32]]:
        encodings = self._model.tokens(texts)
        # A batch is padded to its longest text, so texts of like length go together.
        waiting = sorted(range(len(texts)), key=lambda at: -len(encodings[at]))
        rows = {}
        while waiting:
            count = max(1, _BATCH_TOKENS // max(1, len(encodings[waiting[0]])))
            batch, waiting = waiting[:count], waiting[count:]
            for at, row in zip(batch, self._run([encodings[at] for at in batch]), strict=True):
                rows[at] = row.copy()  # a view in the cache would keep its whole batch alive
        return [rows[at] for at in range(len(texts))]

    def _run(self, tokens: Sequence[list[int]]) -> NDArray[np.float32]:
        vectors, mask = self._model.run(tokens, self._model.outputs[0])
        # A model with a vector for each text has pooled already. The sum has the direction of the mean.
        return unit_length(
            vectors if vectors.ndim == 2 else (vectors * mask[:, :, None].astype(np.float32)).sum(axis=1)
        )
